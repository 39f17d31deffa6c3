//! Rows of tables.

use serde_json::{Value, json};

use super::{complaints, each, messages, outcomes, rows, values};
use crate::remote::mock::Mock;
use crate::support::{Message, Node};

#[test]
fn a_pipeline_without_a_model_joins_each_record_with_the_rows_that_came_before_it() {
    let node = Node::with_manifest(
        r#"
        tables.users.topic = "users"
        tables.cities = { topic = "cities", format = "text" }
        [pipelines.join]
        input = "orders"
        output = "joined"
        lookup.user = { table = "users", key = "value.user" }
        lookup.city = { table = "cities", key = "user.city | default(none)" }
        value = "[user, city]"
        routes = [{ when = "user and user.get('banned')", output = "banned" }]"#,
    );
    let mut kafka = node.connect();
    let long = r#"{"pi":3.14159265358979323846264338327950288}"#;
    let users = rows(json!({"7": {"city": "ulm"}, "eve": {"banned": true}, "big": "x".repeat(1 << 20)}));
    kafka.produce("users", 0, &users);
    kafka.produce("users", 0, &[Message::new("{").with_key("torn"), Message::new(long).with_key("pi")]);
    kafka.produce("cities", 0, &[Message::new("{{ 7 * 7 }}").with_key("ulm")]);
    let users = json!([7, "7", "nobody", null, "eve", "big", "torn", "pi"]);
    let orders = users.as_array().unwrap().iter().map(|user| json!({"user": user})).chain([json!({})]);
    kafka.produce("orders", 0, &messages(orders.collect()));
    node.drained("join");

    let joined = Vec::from_iter(outcomes(&mut kafka, "joined").iter().map(|it| it.text().to_owned()));
    let seven = r#"[{"city":"ulm"},"{{ 7 * 7 }}"]"#;
    assert_eq!(joined, [seven, seven, "[null,null]", "[null,null]", &format!("[{long},null]")]);
    assert_eq!(values(&mut kafka, "banned"), json!([[{"banned": true}, null]]));
    let dead = complaints(&mut kafka, "join.dlq");
    assert_eq!(dead[0], "too_large: lookup.user: with this the context has 1048578 bytes, and the limit is 1048576");
    assert!(dead[1].starts_with("decode: lookup.user: ") && dead[1].contains("not JSON"), "{dead:?}");
    assert_eq!(dead[2..], ["template: lookup.user.key: undefined value: value.user is missing"]);

    for (count, row) in (6..).zip((0..20).map(|n| if n % 3 == 2 { Value::Null } else { json!({"n": n}) })) {
        let change = if row.is_null() { Message::tombstone() } else { Message::new(row.to_string()) };
        kafka.produce("users", 0, &[change.with_key("7")]);
        kafka.produce("orders", 0, &messages(json!([{"user": 7}])));
        assert_eq!(kafka.await_records("joined", count)[count - 1].json()[0], row);
    }
}

#[test]
fn replays_shadows_feedback_and_exports_see_what_serving_saw() {
    let mock = Mock::start();
    let manifest = r#"
        models.live.endpoint = "URL"
        models.next = { endpoint = "URL", name = "next" }
        tables.users.topic = "users"
        [pipelines.p]
        input = "asks"
        output = "answers"
        variants = [{ model = "live" }, { model = "next", shadow = true }]
        feedback = "p.feedback"
        lookup.user = { table = "users", key = "value" }
        prompt = "hi {{ user.name | default('guest') }}"
        [pipelines.bare]
        input = "asks"
        output = "bare"
        model = "live"
        include = ["request"]
        lookup.user = { table = "users", key = "value" }
        prompt = "{{ value }}"
        [pipelines.called]
        input = "calls"
        output = "replies"
        model = "live"
        lookup.user = { table = "users", key = "value.shopper" }
        prompt = "{{ user.name }}"
        [pipelines.windowed]
        input = "clicks"
        output = "windows"
        model = "live"
        window = { size = "100ms", grace = "0s" }
        lookup.user = { table = "users", key = "records[0].value" }
        prompt = "{{ user.name }}""#;
    let node = Node::with_manifest(&manifest.replace("URL", &mock.url()));
    let (mut kafka, ada) = (node.connect(), json!({"name": "ada", "plan": "gold"}));
    kafka.produce("users", 0, &rows(json!({"1": ada})));
    kafka.produce("asks", 0, &messages(json!([1, 2])));
    kafka.produce("clicks", 0, &[Message::new("1").with_key("k"), Message::new("5").with_key("k")]);
    ["p", "bare", "windowed"].iter().for_each(|pipeline| _ = node.drained(pipeline));
    kafka.produce("users", 0, &rows(json!({"1": {"name": "eve", "plan": "tin"}, "2": {"name": "bob"}})));

    let (answers, contexts) = (values(&mut kafka, "answers"), json!([{"user": ada}, {"user": null}]));
    assert_eq!([each(&answers, "/text"), each(&answers, "/context")], [json!(["HI ADA", "HI GUEST"]), contexts]);
    assert!(answers[0]["timing_ms"]["enrich"].as_u64().unwrap() <= answers[0]["timing_ms"]["total"].as_u64().unwrap());
    assert!(node.get("/metrics").1.contains(r#"fatwood_pipeline_stage_seconds_count{pipeline="p",stage="enrich"} 2"#));
    assert_eq!(each(&values(&mut kafka, "bare"), "/context"), json!([null, null]));

    // A call may have a field that only a look-up reads.
    let call = node.agent().post(format!("{}/v1/chat/completions", node.url())).content_type("application/json");
    let reply = call.send(json!({"model": "called", "messages": [], "shopper": 2}).to_string());
    let reply = reply.unwrap().body_mut().read_to_string().unwrap();
    assert!(reply.contains(r#""content":"BOB""#), "{reply}");

    // By the input of each, the text and the context.
    let mut again = |topic: &str| {
        let mut results = Vec::from_iter(kafka.await_records(topic, 2).iter().map(|it| it.json()));
        results.sort_by_key(|result| result["input"].as_u64());
        assert_eq!(each(&results.clone().into(), "/context"), each(&answers, "/context"));
        each(&results.into(), "/text")
    };
    assert_eq!(again("p.shadow"), json!(["HI ADA", "HI GUEST"]));
    node.run(&["replay", "p", "--prompt", "{{ value }} {{ user.plan if user else 'none' }}"]).success();
    assert_eq!(again("p.replay-1"), json!(["1 GOLD", "2 NONE"]));
    let unknown = node.run(&["replay", "p", "--prompt", "{{ passages }}"]);
    assert!(unknown.stderr.contains("timestamp, user, but not \"passages\""), "{}", unknown.stderr);
    let prompt = "{{ user.plan }} {{ records | map(attribute='value') | sum }} {{ window.end - window.start }}";
    node.run(&["replay", "windowed", "--prompt", prompt]).success();
    assert_eq!(each(&values(&mut kafka, "windowed.replay-1"), "/text"), json!(["GOLD 6 100"]));

    kafka.produce("p.feedback", 0, &messages(json!([{"id": answers[0]["id"], "score": 1}])));
    assert_eq!(kafka.await_records("p.judged", 1)[0].json()["context"]["user"], ada);
    let export = |format| node.run(&["export", "p", "--format", format]).success();
    assert!(export("sft").contains("hi ada") && export("jsonl").contains(r#""plan":"gold""#));
}
