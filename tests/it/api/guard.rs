//! Other sites' pages cannot call the node, and programs can.

use std::fs;

use serde_json::{Value, json};

use super::{CLASSIFIER, call, get};
use crate::support::{Finished, Node, fatwood};

pub const MANIFEST: &str = "
    topics.spare.partitions = 1
    pipelines.p = { input = 'in', output = 'out', model = 'tiny', format = 'text' }
";

/// The manual's table of routes, filled in so that each would do its work, each with a body that it would take.
pub fn routes() -> Vec<(String, &'static str)> {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/api.md")).unwrap();
    let cells = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let names = [
        ("KIND/NAME", "topic/spare"),
        ("topics/NAME", "topics/in"),
        ("pipelines/NAME", "pipelines/p"),
        ("models/NAME/adapter/FILE", "models/tiny/adapter/adapter_config.json"),
        ("models/NAME", "models/tiny"),
        ("users/NAME", "users/spare"),
    ];
    // A stream that opened would never end, so that one asks for an offset that is not there.
    let rest =
        [("/follow", "/follow?offset=99"), ("/P/", "/0/"), ("OFFSET", "0"), ("/ID", "/1"), ("FILE", "js/main.js")];
    let fill = |route: &str| names.iter().chain(&rest).fold(route.to_owned(), |it, (from, to)| it.replace(from, to));
    let with_body = |route: String| match route.rsplit('/').next().filter(|_| route.starts_with("POST")) {
        Some("apply") => (route, r#"{"topics": {"planted": {}}}"#),
        Some("records") => (route, r#"{"value": "planted"}"#),
        _ => (route, ""),
    };
    cells.filter(|cell| cell.contains(" /")).map(fill).map(with_body).collect()
}

/// What the routes can change.
fn state(node: &Node) -> Value {
    let status = get(node, "status");
    let topics = status["topics"].as_array().unwrap().iter().filter(|topic| topic["internal"] == false);
    let topics = Vec::from_iter(topics.map(|topic| [&topic["name"], &topic["appended"]]));
    json!({"topics": topics, "paused": status["pipelines"][0]["state"] == "paused"})
}

#[test]
fn no_route_answers_another_site_or_another_name() {
    let node = Node::with_manifest(&format!("{CLASSIFIER}{MANIFEST}"));
    let (url, routes, before) = (node.url(), routes(), state(&node));
    assert!(routes.len() > 20, "{routes:?}");
    let strangers: [(&[(&str, &str)], &str); 7] = [
        (&[("origin", "http://other.example")], "own address"),
        (&[("origin", "http://127.0.0.1:1")], "own address"),
        (&[("origin", "null")], "own address"),
        (&[("sec-fetch-site", "cross-site")], "other sites"),
        (&[("sec-fetch-site", "same-site")], "other sites"),
        (&[("host", "other.example")], "--allow-host other.example"),
        (&[("host", "other.example"), ("origin", "http://other.example"), ("sec-fetch-site", "same-origin")], "name"),
    ];
    let others = ["OPTIONS /api/apply", "GET /nowhere"].map(|route| (route.to_owned(), ""));
    for (route, body) in routes.iter().chain(&others) {
        for (headers, advice) in strangers {
            let answer = call(&url, route, headers, body);
            answer.refuses(403, "forbidden", advice);
            assert!(answer.headers.keys().all(|name| !name.as_str().starts_with("access-control")));
        }
        assert_eq!(state(&node), before, "{route}");
    }

    // The same requests from the node's own page do get through.
    for (route, body) in &routes {
        let answer = call(&url, route, &[("origin", &url), ("sec-fetch-site", "same-origin")], body);
        assert!(![403, 405].contains(&answer.status) && !answer.body.contains("\"no route"), "{route}: {answer:?}");
    }
    let topics = state(&node)["topics"].to_string();
    assert!(topics.contains(r#"["in",2]"#) && topics.contains("planted") && !topics.contains("spare"), "{topics}");
    let link = [("sec-fetch-site", "cross-site"), ("sec-fetch-mode", "navigate"), ("sec-fetch-dest", "document")];
    assert_eq!(call(&url, "GET /", &link, "").status, 200);
}

#[test]
fn names_are_allowed_by_flag_or_file_and_commands_may_use_any() {
    let mut node = Node::options().env("FATWOOD_ADVERTISE_HTTP", "told.example:80").start();
    let passing = |node: &Node| {
        let names = ["a.example", "b.example", "c.example", "told.example", "127.1"].into_iter();
        Vec::from_iter(names.filter(|name| call(&node.url(), "GET /api/status", &[("host", name)], "").status == 200))
    };
    assert_eq!(passing(&node), ["told.example"]);
    // The resolver takes this for the node's address, and the node takes it for a name.
    node.run(&["status", "--url", &node.url().replace("127.0.0.1", "127.1")]).success();

    node.write("node.toml", "allow_host = ['c.example']");
    node.set_flags(&["--config", "node.toml"]);
    node.restart();
    assert_eq!(passing(&node), ["c.example", "told.example"]);
    node.set_flags(&["--config", "node.toml", "--allow-host", "a.example", "--allow-host", "B.example"]);
    node.restart();
    assert_eq!(passing(&node), ["a.example", "b.example", "told.example"]);

    let mut wrong = fatwood();
    let wrong = Finished::run(wrong.arg("serve").env("FATWOOD_ALLOW_HOST", "a.example,https://b.example"), b"");
    assert!(wrong.code == Some(2) && wrong.stderr.contains("leave out any scheme"), "{wrong:?}");
}
