//! Whatever is wrong with a request, the answer is the error body, and says what.

use serde_json::json;

use super::{call, get, page, text};
use crate::support::Node;

#[test]
fn every_refusal_is_the_error_body() {
    let node = Node::with_manifest("topics.t = { partitions = 2, max_batch_bytes = 1000 }\ntopics.u.partitions = 1");
    let check = |route: &str, body: &str, (status, kind), advice: &str| {
        let answer = call(&node.url(), route, &[], body);
        answer.refuses(status, kind, advice);
        assert_eq!(answer.headers["cache-control"], "no-store", "{route}");
        assert_eq!(answer.headers["x-content-type-options"], "nosniff", "{route}");
    };
    let (invalid, not_found, conflict) = ((400, "invalid"), (404, "not_found"), (409, "conflict"));
    for route in ["GET /api", "GET /api/", "GET /api/nothing", "GET /api/no/thing", "POST /api/topics/t/records/more"] {
        check(route, "", not_found, &format!("no route {route}"));
    }
    for route in ["GET /api/apply", "GET /api/topic/t", "DELETE /api/topics/t", "PUT /api/topics/t/records"] {
        check(route, "", (405, "method"), "Allow");
    }
    assert_eq!(call(&node.url(), "GET /api/apply", &[], "").headers["allow"], "POST");
    check("DELETE /api/thing/t", "", invalid, "thing");
    check("GET /api/cluster/nodes/one", "", invalid, "one");
    check("POST /api/apply?dry=1", "{}", invalid, "dry_run");
    check("GET /api/topics/%FF", "", invalid, "UTF-8");
    check("GET /api/topics/missing", "", not_found, r#"no topic "missing""#);
    check("GET /api/topics/t/partitions/2/records/0", "", not_found, "no partition 2");
    check("GET /api/topics/t/partitions/0/records/0", "", not_found, "no record at offset 0");
    check("GET /api/topics/t/partitions/0/records/x", "", invalid, "x");
    check("GET /api/pipelines/p/outcome", "", invalid, "ticket");
    check("GET /api/pipelines/p/outcome?ticket=AAAA", "", invalid, "no node gave this out");
    check("POST /api/pipelines/p/records", r#"{"value": ""}"#, not_found, r#"no pipeline "p""#);

    let read =
        |query: &str, refusal, advice: &str| check(&format!("GET /api/topics/t/records?{query}"), "", refusal, advice);
    let cursor = |topic, query| text(&page(&node, topic, query)["newer"]).to_owned();
    read("limit=0", invalid, "1 to 500");
    read("limit=501", invalid, "1 to 500");
    read("limt=5", invalid, "limt");
    read("wait_ms=-1", invalid, "wait_ms");
    read("offset=1", invalid, "needs a partition");
    read("partition=0&offset=-1", invalid, "0 or more");
    read("partition=2", not_found, "no partition 2");
    read("after=", invalid, "no node gave this out");
    read(&format!("after={0}&before={0}", cursor("t", "")), invalid, "only one of");
    read(&format!("partition=1&after={}", cursor("t", "partition=0")), invalid, "partition 0 alone");
    read(&format!("after={}", cursor("u", "")), conflict, "ask without one");

    let send = |body: &str, refusal, advice: &str| check("POST /api/topics/t/records", body, refusal, advice);
    send("", invalid, "Content-Type");
    send("{", invalid, "JSON");
    send("{}", invalid, "missing field `value`");
    send(r#"{"value_base64": 1}"#, invalid, "expected a string");
    send(r#"{"value": "", "keys": ""}"#, invalid, "keys");
    send(r#"{"value": "", "partition": 2}"#, not_found, "no partition 2");
    send(&json!({"value": "x".repeat(1000)}).to_string(), (413, "too_large"), "raise max_batch_bytes");
    send(&" ".repeat((8 << 20) + 1), (413, "too_large"), "Kafka client");
    check("POST /api/topics/new/records", r#"{"value": ""}"#, not_found, r#"no topic "new""#);
    check("POST /api/topics/fatwood.events/records", r#"{"value": ""}"#, conflict, "reserved");
    assert_eq!(get(&node, "topics/t/records")["records"], json!([]));
}
