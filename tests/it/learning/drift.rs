//! Drift raises an anomaly, in a pipeline that has none of the loop's keys.

use serde_json::json;

use crate::api::text;
use crate::chronicle::await_event;
use crate::support::models::tiny;
use crate::support::{Message, Node, PATIENCE, eventually};

#[test]
fn longer_inputs_raise_an_anomaly() {
    let pipeline = "pipelines.p = { input = 'in', output = 'out', model = 'm', format = 'text' }";
    let node = Node::with_manifest(&(tiny("m", "bert-classifier") + pipeline));
    let mut kafka = node.connect();
    for (round, words) in [1, 20].into_iter().enumerate() {
        kafka.produce("in", 0, &vec![Message::new("secret ".repeat(words)); 128]);
        kafka.await_records("out", 128 * (round + 1));
    }
    let event = await_event(&node, json!({"type": "anomaly", "pipeline": "p", "model": "m", "signal": "length"}));
    assert!(event["variant"] == 1 && text(&event["reason"]).starts_with("the typical length was"), "{event}");
    let series = r#"fatwood_version_results_total{pipeline="p",model="m",variant="1"} 256"#;
    eventually(PATIENCE, series, || node.get("/metrics").1.contains(series).then_some(()));
    assert_eq!(kafka.records("out")[0].message.headers.len(), 1);
}
