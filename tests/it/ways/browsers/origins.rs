//! What an allowed origin and a token open, and what they leave closed.

use serde_json::json;

use super::stream::{Stream, WAYS, Way};
use super::{PASSWORD, ask, order, post, post_as, token};
use crate::api::guard::{MANIFEST, routes};
use crate::api::{CLASSIFIER, text};
use crate::support::node::basic;
use crate::support::{Finished, Node, PATIENCE, eventually, fatwood};

const SHOP: &str = "https://shop.example";

#[test]
fn an_allowed_origin_gets_the_routes_for_records_and_no_remembered_password() {
    let options = Node::options().admin(PASSWORD).env("FATWOOD_ALLOW_ORIGIN", format!("http://a.example:81,{SHOP}/"));
    let mut node = options.manifest(&format!("{CLASSIFIER}{MANIFEST}")).start();
    let bearer = format!("Bearer {}", text(&post(&node, "users/admin/keys", json!({}))["key"]));
    let (remembered, site) = (basic("admin", PASSWORD), ("sec-fetch-site", "cross-site"));
    let mut opened = Vec::new();
    for (route, body) in routes() {
        let (method, path) = route.split_once(' ').unwrap();
        let announce = [("access-control-request-method", method), ("access-control-request-headers", "x-any")];
        let preflight = ask(&node, &format!("OPTIONS {path}"), &[[("origin", SHOP), site], announce].concat(), "");
        let [with_key, with_password] =
            [&bearer, &remembered].map(|it| ask(&node, &route, &[("origin", SHOP), site, ("authorization", it)], body));
        for answer in [&preflight, &with_key, &with_password] {
            assert_eq!(answer.headers["access-control-allow-origin"], SHOP, "{route}");
            let granting = ["access-control-allow-credentials", "www-authenticate"];
            assert!(!granting.iter().any(|name| answer.headers.contains_key(*name)), "{route}");
        }
        if preflight.status == 204 {
            assert_eq!(preflight.headers["access-control-allow-headers"], "x-any");
            assert!(![401, 403].contains(&with_key.status), "{route}: {with_key:?}");
            with_password.refuses(401, "unauthenticated", "passwords and certificates do not count");
            opened.extend(Some(route).filter(|route| !route.contains(" /v1/")));
        } else {
            [preflight, with_key, with_password].iter().for_each(|it| it.refuses(403, "forbidden", "only the routes"));
        }
    }
    let expected = [
        "GET /api/pipelines/p/outcome",
        "GET /api/topics/in",
        "GET /api/topics/in/follow?offset=99",
        "GET /api/topics/in/partitions/0/records/0",
        "GET /api/topics/in/records",
        "POST /api/pipelines/p/records",
        "POST /api/topics/in/records",
        "POST /api/topics/in/tokens",
    ];
    opened.sort();
    assert_eq!(opened, expected);

    let status = |node: &Node, origin: &str, authorization: &str| {
        let headers = format!("origin: {origin}\r\nauthorization: {authorization}\r\n");
        Stream::try_open(Way::Socket, node, "in", &headers).err()
    };
    assert_eq!([&bearer, &remembered].map(|it| status(&node, SHOP, it)), [None, Some(401)]);
    assert_eq!(["http://a.example:81", "http://a.example"].map(|it| status(&node, it, &bearer)), [None, Some(403)]);
    node.set_flags(&["--allow-origin", "http://a.example"]);
    node.restart();
    assert_eq!([SHOP, "http://a.example"].map(|it| status(&node, it, &bearer)), [Some(403), None]);

    let wrong = Finished::run(fatwood().args(["serve", "--allow-origin", "*"]), b"");
    assert!(wrong.code == Some(2) && wrong.stderr.contains("no path or wildcard"), "{wrong:?}");
}

#[test]
fn a_token_lends_one_right_for_as_long_as_its_maker_has_it() {
    let node = Node::options().admin(PASSWORD).manifest("topics = { t = {}, u = {}, order = {}, orders = {} }").start();
    order(&node, "user add ann");
    order(&node, "acl grant ann read --topic t");
    let asks = |order| post_as(&node, "ann", "topics/t/tokens", order);
    asks(json!({"operation": "write"})).refuses(403, "denied", "write on topic");
    asks(json!({"operation": "all"})).refuses(400, "invalid", "read");
    asks(json!({"life_seconds": 86_401})).refuses(400, "invalid", "1 to 86400");
    let [whole, keyed] = [json!({}), json!({"key": "a"})].map(|order| token(&node, "ann", "t", order));
    let writer = token(&node, "admin", "t", json!({"operation": "write", "key": "a"}));

    // Though an admin made it.
    let bearer = format!("Bearer {writer}");
    let with_writer = |route: &str, body: &str| ask(&node, route, &[("authorization", &bearer)], body);
    for route in
        ["GET /api/users", "GET /api/topics/t/follow", "POST /api/topics/t/tokens", "POST /api/topics/u/records"]
    {
        with_writer(route, "").refuses(403, "denied", r#"only to send records to topic "t""#);
    }
    with_writer("POST /api/topics/t/records", r#"{"key": "b", "value": 1}"#).refuses(403, "denied", "another key");
    let headed = |name: &str| json!({"key": "a", "value": 1, "headers": [{"name": name, "value": "9"}]});
    let urgent = json!([headed("trace"), headed("fatwood.priority")]);
    with_writer("POST /api/topics/t/records", &urgent.to_string()).refuses(403, "denied", "cannot set a header");
    post(&node, "topics/u/records", urgent);
    post(&node, "topics/t/records", json!({"key": "b", "value": "theirs"}));
    assert_eq!(
        with_writer("POST /api/topics/t/records", r#"{"value": "mine", "headers": [{"name": "trace"}]}"#).status,
        200
    );

    // An admin is told of similar names, and the bearer of its token is not.
    let routes = [("read", "GET /api/topics/order/follow"), ("write", "POST /api/topics/order/records")];
    let orphans =
        routes.map(|(operation, route)| (route, token(&node, "admin", "order", json!({"operation": operation}))));
    order(&node, "delete topic order");
    post_as(&node, "admin", "topics/order/records", json!({"value": 1})).refuses(404, "not_found", "orders");
    for (route, token) in orphans {
        let body = if route.starts_with("POST") { r#"{"value": 1}"# } else { "" };
        let answer = ask(&node, &format!("{route}?token={token}"), &[], body);
        assert_eq!((answer.status, text(&answer.json()["error"]["message"])), (404, r#"no topic "order""#));
    }

    let refused = |target: String| ask(&node, &format!("GET /api/topics/{target}"), &[], "");
    refused(format!("u/follow?token={whole}")).refuses(403, "denied", r#"only to follow topic "t""#);
    refused(format!("t/follow?token={keyed}&key=b")).refuses(403, "denied", "another key");
    refused(format!("t/follow?token={}", &whole[..whole.len() - 4])).refuses(401, "unauthenticated", "not one of");
    refused(format!("t/records?token={whole}")).refuses(401, "unauthenticated", "sign in");
    let key = text(&post(&node, "users/ann/keys", json!({}))["key"]).to_owned();
    refused(format!("t/follow?token={key}")).refuses(401, "unauthenticated", "An API key is no token");

    // A busy machine may let one expire before it is used.
    let (brief, mut stream) = eventually(PATIENCE, "a brief token to be in time", || {
        let brief = format!("t?token={}", token(&node, "ann", "t", json!({"life_seconds": 1})));
        Stream::try_open(Way::Socket, &node, &brief, "").ok().map(|stream| (brief, stream))
    });
    assert_eq!(stream.expect("end")["reason"], "expired");
    refused(brief.replace('?', "/follow?")).refuses(401, "unauthenticated", "expired");

    let mut streams = WAYS.map(|way| Stream::open(way, &node, &format!("t?from=earliest&token={keyed}")));
    streams.iter_mut().for_each(|stream| assert_eq!(stream.values(1), ["mine"]));
    order(&node, "acl revoke ann read --topic t");
    post(&node, "topics/t/records", json!({"key": "a", "value": "secret"}));
    streams.into_iter().for_each(|stream| stream.ends("denied", 1008));
    refused(format!("t/follow?token={whole}")).refuses(403, "denied", "read on topic");
    order(&node, "user remove ann");
    refused(format!("t/follow?token={whole}")).refuses(401, "unauthenticated", "removed");
    assert!(!node.log().contains("fwt_"));
}
