//! `POST /v1/feedback` takes all of a request, or none of it.

use serde_json::json;

use super::{await_counts, call, id_of, manifest, post, send};
use crate::remote::mock::Mock;
use crate::support::Node;

#[test]
fn a_request_is_stored_whole_or_refused_with_the_reason() {
    let mock = Mock::start();
    let others = "pipelines.deaf = { input = 'in', output = 'unheard', model = 'm', format = 'text' }
        topics.fb = { partitions = 2, max_batch_bytes = '4KiB' }";
    let node = Node::with_manifest(&(manifest(&mock, "format = 'text'") + others));
    send(&node, "in", 0, &["a"]);
    let (id, unheard) = (id_of(&node, "out", "A"), id_of(&node, "unheard", "A"));
    let good = json!({"id": id, "score": 1});
    let refusals = [
        (json!([good, {"id": id, "score": 2}]), 400, "invalid", "entry 1 of the list, counted from 0: score:"),
        (json!({"id": id, "scor": 1}), 400, "invalid", r#"did you mean "score""#),
        (json!({"score": 1}), 400, "invalid", "id:"),
        (json!("fine"), 400, "invalid", "a JSON object"),
        (json!({"id": "nope", "score": 1}), 404, "not_found", "no pipeline"),
        (json!({"id": format!("{}-0-0", "0".repeat(32)), "score": 1}), 404, "not_found", "no pipeline"),
        (json!({"id": unheard, "score": 1}), 409, "conflict", r#"add feedback = "deaf.feedback""#),
        (json!({"id": id, "comment": "x".repeat(5000)}), 413, "too_large", "max_batch_bytes"),
        (json!(vec![0; 10_001]), 413, "too_large", "10000"),
    ];
    for (body, status, kind, advice) in refusals {
        call(&node, "POST /v1/feedback", &body.to_string()).refuses(status, kind, advice);
    }
    call(&node, "POST /v1/feedback", "{").refuses(400, "invalid", "not JSON");
    call(&node, "GET /v1/feedback", "").refuses(405, "method", "no route");
    call(&node, "GET /api/pipelines/deaf/feedback", "").refuses(409, "conflict", "takes no feedback");
    call(&node, "GET /api/pipelines/none/feedback", "").refuses(404, "not_found", "no pipeline");
    assert_eq!(node.connect().count("fb"), 0);

    // More than one batch of the topic holds.
    post(&node, (0..100).map(|place| json!({"id": id, "score": 1, "metadata": place})).collect());
    let stored = node.connect().records("fb");
    assert!(stored.iter().map(|it| it.json()["metadata"].clone()).eq((0..100).map(|place| json!(place))));
    assert!(stored.iter().all(|it| it.key() == id));
    await_counts(&node, "p", [100, 0, 0, 0]);
    let topics = json!({"feedback": "fb", "judged": "p.judged", "dead_letter": "p.join.dlq"});
    assert_eq!(call(&node, "GET /api/pipelines/p/feedback", "").json()["topics"], topics);
    assert!(node.get("/metrics").1.contains("fatwood_feedback_posted_total 100\n"));
}
