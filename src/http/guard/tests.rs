//! Which requests pass, by the listener's address.

use axum::body::Body;

use super::*;

fn guard(listener: &str) -> Guard {
    let [http, kafka] = ["web.example.com:80", "log.example.com:9092"].map(|address| address.parse().unwrap());
    let profile = Profile { peer: None, kafka, http, labels: BTreeSet::new() };
    Guard::new(listener.parse().unwrap(), &profile, &["Proxy.Example.com".parse().unwrap()].into())
}

fn request(route: &str, headers: &[(&str, &str)]) -> Request {
    let (method, path) = route.split_once(' ').unwrap();
    let builder = Request::builder().method(method).uri(path);
    headers.iter().fold(builder, |builder, &(name, value)| builder.header(name, value)).body(Body::empty()).unwrap()
}

#[test]
fn a_name_passes_only_if_no_outsider_can_point_it_at_the_node() {
    let guards = [guard("127.0.0.1"), guard("0.0.0.0")];
    let passes = |route, host| guards.each_ref().map(|it| it.check_host(&request(route, &[("host", host)])).is_ok());
    let machine = HostName::of_this_machine().pop().map_or("localhost".to_owned(), |name| name.to_string());
    let own = ["10.1.2.3:8092", "[::1]:8092", "[::1]", "LOCALHOST.:1", "a.localhost", &machine];
    for host in own.into_iter().chain(["web.example.com", "log.example.com:8092", "proxy.example.com."]) {
        assert_eq!(passes("GET /api/status", host), [true, true], "{host}");
    }
    for host in ["edge-box-7:8092", "edge-box-7.local", "fatwood.prod.svc:8092", "a.b.svc.cluster.local", "a.internal"]
    {
        assert_eq!(passes("GET /api/status", host), [false, true], "{host}");
    }
    let alike = ["localhost.example.com", "127.0.0.1.example.com", "a.proxy.example.com", "example.notlocal"];
    for host in alike.into_iter().chain(["example.com:8092", "example.com.", "example.com@localhost", ""]) {
        assert_eq!(passes("GET /api/status", host), [false, false], "{host}");
        assert_eq!(passes("GET /", host), [false, false], "{host}");
        assert_eq!(passes("GET /metrics", host), [false, true], "{host}");
        assert_eq!(passes("GET /health/ready", host), [false, true], "{host}");
    }
}

#[test]
fn an_origin_passes_only_with_the_host_and_port_of_the_request() {
    let passes =
        |origin, host| check_origin(&request("POST /api/apply", &[("origin", origin), ("host", host)])).is_ok();
    for (origin, host) in
        [("http://a:8092", "A:8092"), ("https://a", "a"), ("https://a", "a:443"), ("http://a", "a:80")]
    {
        assert!(passes(origin, host), "{origin} {host}");
    }
    for origin in ["null", "", "http://a", "http://a:3000", "http://b:8092", "http://a:8092.b", "file://a:8092"] {
        assert!(!passes(origin, "a:8092"), "{origin}");
    }
}

#[test]
fn another_site_may_only_link_to_the_console() {
    let passes = |route, site, mode, dest| {
        let headers = [("sec-fetch-site", site), ("sec-fetch-mode", mode), ("sec-fetch-dest", dest)];
        check_site(&request(route, &headers)).is_ok()
    };
    assert!(passes("POST /api/apply", "same-origin", "cors", "empty"));
    assert!(passes("GET /api/status", "none", "navigate", "document"));
    for site in ["cross-site", "same-site"] {
        assert!(passes("GET /", site, "navigate", "document"));
        assert!(!passes("GET /", site, "navigate", "iframe"));
        assert!(!passes("GET /", site, "no-cors", "script"));
        assert!(!passes("POST /", site, "navigate", "document"));
        assert!(!passes("GET /api/status", site, "navigate", "document"));
    }
}

#[test]
fn an_allowed_origin_matches_only_as_a_browser_writes_it() {
    let allowed = ["HTTPS://Shop.example:443/", "http://[::1]:3000", "capacitor://localhost", "http://10.0.0.1:8092"];
    let guard = guard("0.0.0.0").allowing(allowed.iter().map(|origin| origin.parse().unwrap()).collect());
    let check = |origin, host| guard.check(&request("GET /v1/models", &[("origin", origin), ("host", host)]));
    for origin in ["https://shop.example", "http://[::1]:3000", "capacitor://localhost"] {
        assert_eq!(check(origin, "10.0.0.1:8092").unwrap().unwrap(), origin);
        assert!(matches!(check(origin, "rebound.example"), Err(Refusal::Host(_))));
    }
    assert_eq!(check("http://10.0.0.1:8092", "10.0.0.1:8092"), Ok(None));
    for origin in ["http://shop.example", "https://shop.example:8443", "https://a.shop.example", "http://[::1]", "null"]
    {
        assert!(matches!(check(origin, "10.0.0.1:8092"), Err(Refusal::Origin(_))), "{origin}");
    }
    for wrong in ["*", "null", "shop.example", "https://*.example", "https://shop.example/app", "https://", "://a"] {
        assert!(wrong.parse::<Origin>().unwrap_err().contains("not an origin"), "{wrong}");
    }
}
