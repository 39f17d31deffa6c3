//! Nobody gets through HTTP what Kafka would deny them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Map, Value, json};

use super::{PASSWORD, add_user, ask, ask_as, order, run_as};
use crate::api::guard::{MANIFEST, routes};
use crate::api::{CLASSIFIER, call_by, list, text};
use crate::support::node::basic;
use crate::support::{Node, PATIENCE, eventually};
use crate::transactions::Producer;

const RECORD: &str = r#"{"value": "The tin hat."}"#;

fn start() -> Node {
    let node = Node::options().admin(PASSWORD).manifest(&format!("{CLASSIFIER}{MANIFEST}")).start();
    add_user(&node, "ann");
    node
}

fn names(status: &Value, part: &str) -> Vec<String> {
    list(&status[part]).iter().map(|row| text(&row["name"]).to_owned()).collect()
}

/// What the routes can change.
fn state(node: &Node) -> Value {
    let status = node.status();
    let topics = list(&status["topics"]).iter().filter(|topic| topic["internal"] == false);
    let topics = Vec::from_iter(topics.map(|topic| [&topic["name"], &topic["appended"]]));
    json!([topics, status["pipelines"][0]["state"] == "paused", order(node, "user list"), order(node, "acl list")])
}

#[test]
fn every_route_refuses_strangers_and_users_with_too_few_rights() {
    let node = start();
    add_user(&node, "spare");
    let ticket = ask_as(&node, "admin", "POST /api/pipelines/p/records", RECORD).json()["ticket"].clone();
    node.drained("p");
    let (before, mut routes) = (state(&node), routes());
    assert!(routes.len() > 30, "{routes:?}");
    routes.extend(["GET /api/new", "POST /new", "GET /health/new", "POST /v1/new"].map(|route| (route.to_owned(), "")));
    let false_ones = [basic("ann", "guess"), basic("nobody", PASSWORD), "Bearer fw_0_0".into(), "Basic !".into()];
    let strangers = Vec::from_iter(false_ones.iter().map(|it| Some(it.as_str())).chain([None]));

    for (route, body) in &routes {
        let route = route.replace("/outcome", &format!("/outcome?ticket={}", text(&ticket)));
        if ["live", "ready", "settled"].iter().any(|check| route == format!("GET /health/{check}")) {
            strangers.iter().for_each(|&stranger| assert_eq!(ask(&node, stranger, &route, body).status, 200));
            continue;
        }
        for &stranger in &strangers {
            let answer = ask(&node, stranger, &route, body);
            answer.refuses(401, "unauthenticated", if stranger.is_some() { "not valid" } else { "sign in" });
            assert!(answer.headers["www-authenticate"].to_str().unwrap().starts_with("Basic "));
        }
        let answer = ask_as(&node, "ann", &route, body);
        match route.as_str() {
            "GET /" | "GET /console/js/main.js" | "GET /api/status" | "GET /api/groups" | "GET /api/transactions" => {
                assert_eq!(answer.status, 200, "{route}: {answer:?}");
                let secrets = ["spare ", "\"spare\"", "tiny", "fatwood.", "p.dlq"];
                assert!(!secrets.iter().any(|name| answer.body.contains(name)), "{route}: {answer:?}");
            }
            "GET /v1/models" => assert_eq!(answer.json()["data"], json!([])),
            "GET /v1/models/tiny" => answer.refuses(403, "denied", "may not call"),
            _ => answer.refuses(403, "denied", "which this user lacks"),
        }
    }
    assert_eq!(state(&node), before);

    // Every right that an ACL can give does not make an admin.
    order(&node, "acl grant ann all --topic * --group * --cluster");
    let is_for_admins = |route: &str| match route.split_once(' ').unwrap() {
        ("GET", path) if path.starts_with("/api/models/") || path == "/api/mirrors" => true,
        ("GET", path) => ["/api/users", "/api/acls", "/api/cluster/nodes/1", "/api/pipelines/p/runs"].contains(&path),
        (_, path) if path.starts_with("/api/indexes/") => false,
        (_, path) => !path.ends_with("/records") && !path.ends_with("/tokens") && !path.starts_with("/v1/"),
    };
    for (route, body) in routes.iter().filter(|(route, _)| is_for_admins(route)) {
        ask_as(&node, "ann", route, body).refuses(403, "denied", "admin");
    }

    // Another site's page is refused whatever the browser remembers, and cannot make it ask.
    let admin = basic("admin", PASSWORD);
    let headers = [("origin", "http://other.example"), ("authorization", &admin)];
    for headers in [&headers[..], &headers[..1]] {
        call_by(&node.agent(), &node.url(), "GET /api/users", headers, "").refuses(403, "forbidden", "own address");
    }
    assert!(!node.log().contains(PASSWORD));
}

#[test]
fn each_right_opens_what_it_does_in_kafka() {
    let node = start();
    let get = |path: &str| ask_as(&node, "ann", &format!("GET {path}"), "");
    let post = |path: &str| ask_as(&node, "ann", &format!("POST /api/{path}/records"), RECORD);
    assert_eq!(get("/api/topics/in").body.replace("in", "no"), get("/api/topics/no").body.replace("in", "no"));
    assert_eq!(post("pipelines/p").body, post("pipelines/q").body.replace(r#"\"q\""#, r#"\"p\""#));

    order(&node, "acl grant ann write --topic in*");
    assert_eq!((post("topics/in").status, post("topics/%69n").status, post("topics/out").status), (200, 200, 403));
    assert_eq!(post("pipelines/p").json(), json!({"partition": 0, "offset": 2}));
    assert_eq!(get("/api/topics/in").json()["partitions"][0]["end"], 3);
    get("/api/topics/in/records").refuses(403, "denied", r#"read on topic "in""#);
    assert_eq!(get("/api/topics/inn").json()["error"]["message"], r#"no topic "inn""#);
    let status = get("/api/status").json();
    assert_eq!((names(&status, "topics"), names(&status, "pipelines")), (vec!["in".to_owned()], vec![]));
    let topic = &status["topics"][0];
    assert_eq!(json!([topic["readable"], topic["writable"], topic["retention"]]), json!([false, true, null]));
    assert_eq!(status["visitor"], json!({"user": "ann", "admin": false}));

    order(&node, "acl grant ann read --topic out");
    assert_eq!(post("pipelines/p").json()["ticket"], Value::Null);
    order(&node, "acl grant ann read,describe_configs --topic p.dlq");
    let ticket = text(&post("pipelines/p").json()["ticket"]).to_owned();
    let outcome = |ticket: &str| get(&format!("/api/pipelines/p/outcome?wait_ms=30000&ticket={ticket}"));
    eventually(PATIENCE, "the result", || (outcome(&ticket).json()["outcome"] == "result").then_some(()));
    let status = get("/api/status").json();
    assert_eq!((names(&status, "pipelines"), names(&status, "models")), (vec!["p".into()], vec!["tiny".into()]));
    assert_eq!(json!([status["models"][0]["source"], status["topics"][2]["retention"]]), json!(["", "forever"]));
    outcome(&forged(&node, &ticket)).refuses(403, "denied", "read on the output");
    order(&node, "acl grant ann read --topic out --deny");
    outcome(&ticket).refuses(403, "denied", "read on the output");
    get("/api/topics/out/partitions/0/records/0").refuses(403, "denied", "out");
    order(&node, "acl revoke ann read --topic out --deny");
    assert_eq!(get("/api/topics/out/partitions/0/records/0").status, 200);

    order(&node, "acl grant ann describe --cluster");
    let (metrics, cluster) = (get("/metrics").body, get("/api/cluster").body);
    assert!(metrics.contains(r#"topic="in""#) && metrics.contains(r#"pipeline="p""#), "{metrics}");
    assert!(!metrics.contains(r#""spare""#) && !metrics.contains("fatwood.events"), "{metrics}");
    assert!(cluster.contains(r#""in""#) && !cluster.contains("spare"), "{cluster}");
    assert!(node.get("/metrics").1.contains(r#"topic="spare""#));
    assert_eq!(get("/api/groups").json()["groups"], json!([]));
    order(&node, "acl grant ann describe --group fatwood.p");
    assert_eq!(get("/api/groups").json()["groups"][0]["id"], "fatwood.p");

    // The first request runs so far into debt that the second cannot come late enough.
    order(&node, "user quota ann --produce 1B --consume 1B");
    let large = json!({"value": "x".repeat(5000)}).to_string();
    assert_eq!(ask_as(&node, "ann", "POST /api/topics/in/records", &large).status, 200);
    post("topics/in").refuses(429, "busy", "quota");
    assert_eq!(get("/api/topics/out/records").status, 200);
    assert!(get("/api/topics/out/records").headers.contains_key("retry-after"));
    order(&node, "user quota ann");
    assert_eq!(post("topics/in").status, 200);
}

#[test]
fn feedback_takes_the_right_to_its_topic_and_an_export_those_to_what_it_reads() {
    let pipeline = |name: &str| {
        let keys = format!("input = 'in', output = '{name}', model = 'tiny', format = 'text', feedback = '{name}.fb'");
        format!("pipelines.{name} = {{ {keys} }}\n")
    };
    let node = Node::options().admin(PASSWORD).manifest(&[CLASSIFIER, &pipeline("p"), &pipeline("q")].concat()).start();
    add_user(&node, "ann");
    node.run_with_input(&["produce", "in"], b"The tin hat.").success();
    let [own, other] = ["p", "q"].map(|name| {
        node.drained(name);
        json!({"id": node.run(&["consume", name, "--exit"]).json::<Value>()["id"], "score": 1})
    });
    let post = |body: Value| ask_as(&node, "ann", "POST /v1/feedback", &body.to_string());
    let get = |path: &str| ask_as(&node, "ann", &format!("GET /api/pipelines/p/{path}"), "");

    order(&node, "acl grant ann write --topic p.fb");
    let refused = post(json!([own, other]));
    refused.refuses(403, "denied", "write on the feedback topic");
    assert_eq!(post(json!({"id": "nope", "score": 1})).body, refused.body);
    assert_eq!(post(own.clone()).status, 200);
    get("feedback").refuses(403, "denied", "describe");
    order(&node, "acl grant ann describe --topic p.*");
    eventually(PATIENCE, "the join", || (get("feedback").json()["joined"] == 1).then_some(()));
    get("export?format=sft").refuses(403, "denied", "read");
    order(&node, "acl grant ann read --topic p.judged");
    assert_eq!(get("export?format=sft").json()["prompt"], "The tin hat.");
    get("export?format=jsonl").refuses(403, "denied", "read");
    order(&node, "acl grant ann read --topic p");
    assert_eq!(get("export?format=jsonl").json()["feedback"]["score"], 1.0);

    order(&node, "user quota ann --produce 1B");
    assert_eq!(post(json!(vec![&own; 100])).status, 200);
    post(own).refuses(429, "busy", "quota");
}

#[test]
fn a_transaction_shows_with_the_right_to_its_id_and_its_partitions_with_that_to_their_topics() {
    let node = Node::with_manifest("topics = { seen = {}, unseen = {} }");
    for id in ["mine", "theirs"] {
        let mut producer = Producer::start(&node.kafka(), id);
        ["seen", "unseen"].into_iter().for_each(|topic| _ = producer.send(topic, 0, &["a"]));
    }
    add_user(&node, "admin");
    let order = |line: &str| run_as(&node, "admin", line, PASSWORD).success();
    let shown = |user| {
        let answer = ask_as(&node, user, "GET /api/transactions", "").json();
        json!(Map::from_iter(
            list(&answer["transactions"]).iter().map(|it| (text(&it["id"]).into(), it["partitions"].clone()))
        ))
    };
    order("user add ann");
    order("acl grant ann describe --topic seen");
    assert_eq!(shown("ann"), json!({}));
    order("acl grant ann describe --transactional-id mine");
    assert_eq!(shown("ann"), json!({"mine": {"seen": [0]}}));
    assert_eq!(shown("admin")["theirs"], json!({"seen": [0], "unseen": [0]}));
}

#[test]
fn a_body_that_is_held_back_is_judged_when_it_comes() {
    let node = Node::options().admin(PASSWORD).manifest("topics.in.partitions = 1").start();
    add_user(&node, "ann");
    let begin = |path: &str, body: &str| {
        // So that the password is remembered, and cannot be refused as busy.
        ask_as(&node, "ann", "GET /api/status", "");
        let mut socket = TcpStream::connect(node.url().replace("http://", "")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nauthorization: {}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n",
            basic("ann", PASSWORD),
            body.len()
        );
        socket.write_all(format!("{head}expect: 100-continue\r\n\r\n").as_bytes()).unwrap();
        BufReader::new(socket)
    };
    let next_status = |socket: &mut BufReader<TcpStream>| {
        socket.lines().map(Result::unwrap).find_map(|line| line.strip_prefix("HTTP/1.1 ")?[..3].parse::<u16>().ok())
    };
    assert_eq!(next_status(&mut begin("/api/topics/in/records", RECORD)), Some(403));

    for (path, body) in [("/api/users", r#"{"name": "heir", "admin": true}"#), ("/api/topics/in/records", RECORD)] {
        order(&node, "user promote ann");
        let mut socket = begin(path, body);
        assert_eq!(next_status(&mut socket), Some(100));
        order(&node, "user demote ann");
        socket.get_mut().write_all(body.as_bytes()).unwrap();
        assert_eq!(next_status(&mut socket), Some(403), "{path}");
    }
    assert!(!order(&node, "user list").contains("heir"));
}

/// The ticket, with the topic `spare` in place of its first sink. Cursors give away the topics' ids.
fn forged(node: &Node, ticket: &str) -> String {
    let decode = |token: &str| BASE64_URL_SAFE_NO_PAD.decode(token).unwrap();
    let id_of = |topic: &str| {
        let page = ask_as(node, "admin", &format!("GET /api/topics/{topic}/records"), "").json();
        decode(text(&page["newer"]))[..17].to_vec()
    };
    let (mut ticket, own, other) = (decode(ticket), id_of("out"), id_of("spare"));
    let at = ticket.windows(own.len()).position(|bytes| bytes == own).expect("the ticket names the output");
    ticket[at..at + own.len()].copy_from_slice(&other);
    BASE64_URL_SAFE_NO_PAD.encode(ticket)
}

#[test]
fn only_an_admin_is_told_a_pipeline_s_tenants() {
    let keys = "tenant = 'value.team', limits.acme.requests_per_minute = 1";
    let manifest = format!("pipelines.p = {{ input = 'in', output = 'out', {keys} }}");
    let node = Node::options().admin(PASSWORD).manifest(&manifest).start();
    add_user(&node, "ann");
    for topic in ["in", "out", "p.dlq"] {
        order(&node, &format!("acl grant ann read --topic {topic}"));
    }
    node.run_with_input(&["produce", "in"], "{\"team\": \"acme\"}\n".repeat(20).as_bytes()).success();
    let seen = eventually(PATIENCE, "records to wait", || {
        let seen = ask_as(&node, "ann", "GET /api/status", "");
        (seen.json()["pipelines"][0]["service"]["queue"]["waiting_for_limit"].as_u64() > Some(10)).then_some(seen.body)
    });
    assert!(!seen.contains("acme") && !seen.contains("value.team"), "{seen}");
    assert_eq!(node.status_of("pipelines", "p")["service"]["queue"]["tenants"][0]["name"], "acme");
}
