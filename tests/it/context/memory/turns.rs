//! What counts as a turn, and whose it is.

use serde_json::{Value, json};

use super::expiry::produce_aged;
use super::{ask, figure, from, pipeline, prompt, prompt_of, shouter};
use crate::protocol::connection::Connection as Wire;
use crate::remote::mock::{Mock, dictation};
use crate::support::{Message, Node, PATIENCE, Stored, eventually, models};
use crate::transactions::deleting_records;

#[test]
fn a_conversation_is_one_tenant_s_committed_results_through_routes_edits_and_growth() {
    let mock = Mock::start();
    let keys = "format = 'text', system = 'sys', memory = { turns = 3, ttl = '1h' }, tenant = 'headers.shop', \
        reject = \"result.text == 'BAD'\", routes = [{ when = \"result.text == 'ASIDE'\", output = 'aside' }]";
    let chat = pipeline("chat", "shouter", keys);
    let node = Node::with_manifest(&(shouter(&mock) + &chat));
    let mut kafka = node.connect();
    let of = |shop, text| from("ann", text).with_header("shop", shop);
    let first = ask(&mut kafka, "chat", of("gold", "one"));
    let Value::Object(note) = &first["memory"] else { panic!("{first}") };
    assert_eq!([&note["turns"], &note["first_message"], &note["tenant"]], [&json!(0), &json!(1), &json!("gold")]);

    // Copies of a result, with and without its id, and with another answer.
    let mut forged = first.clone();
    forged["text"] = "FORGED".into();
    let forged = from("ann", &forged.to_string());
    kafka.produce("chat.out", 0, &[forged.clone(), forged.with_header("fatwood.id", first["id"].as_str().unwrap())]);
    let strangers = [of("iron", "theirs"), from("ann", "nobody's"), from("ann", "anyone's")];
    kafka.produce("chat", 0, &[&strangers[..], &["bad", "refused", "aside", "two"].map(|it| of("gold", it))].concat());
    let results = kafka.await_records("chat.out", 7);
    let prompts = ["theirs", "anyone's", "two"].map(|last| prompt_of(&results, last));
    assert_eq!(prompts, ["sys theirs", "sys anyone's", "sys one ONE aside ASIDE two"]);
    assert_eq!(kafka.count("chat.dlq"), 2);

    // The key's turns are then in a former output, a route's, and two partitions of the new output.
    node.apply(&format!("topics.chat.partitions = 2\n{}", chat.replace("chat.out", "moved"))).success();
    kafka.produce("chat", 1, &[of("gold", "three")]);
    assert_eq!(prompt_of(&kafka.await_records("moved", 1), "three"), "sys one ONE aside ASIDE two TWO three");
    kafka.produce("chat", 0, &[of("gold", "four")]);
    assert_eq!(prompt_of(&kafka.await_records("moved", 2), "four"), "sys aside ASIDE two TWO three THREE four");

    // Only the server knows its context, so it is asked with ever fewer turns.
    kafka.produce("chat", 0, &[of("gold", "too long")]);
    assert_eq!(kafka.await_records("chat.dlq", 3)[2].header("fatwood.error.kind"), "too_long");
    let lengths = mock.asked("too long").into_iter().map(|asked| asked.body["messages"].as_array().unwrap().len());
    assert_eq!(Vec::from_iter(lengths), [8, 4, 2]);

    let status = &node.status_of("pipelines", "chat")["memory"];
    assert_eq!([&status["turns"], &status["conversations"], &status["turns_held"]], [3, 2, 4]);
    node.run(&["delete", "pipeline", "chat"]).success();
    eventually(PATIENCE, "its folder to go", || {
        (!node.data_folder().join("context/memory/chat").exists()).then_some(())
    });
}

#[test]
fn request_bodies_calls_and_replays_take_part() {
    let mock = Mock::start();
    let memory = "memory = { turns = 9, ttl = '1h' }";
    let asks = format!("{memory}, prompt = '{{{{ value.q }}}}', cache = {{ ttl = '1h' }}, temperature = 0");
    let pipelines = [pipeline("chat", "shouter", memory), pipeline("asks", "shouter", &asks)];
    let node = Node::with_manifest(&(shouter(&mock) + &pipelines.concat()));
    let mut kafka = node.connect();
    let says = |role: &str, content: &str| json!({"role": role, "content": content});
    let mut chat = |messages: Value| ask(&mut kafka, "chat", from("ann", &json!({"messages": messages}).to_string()));
    chat(json!([says("system", "old"), says("user", "one")]));
    assert_eq!(prompt(&chat(json!([says("system", "new"), says("user", "two")]))), ["new", "one", "ONE", "two"]);
    let own = json!([says("user", "mine"), says("assistant", "own"), says("user", "three")]);
    assert_eq!(prompt(&chat(own)), ["mine", "own", "three"]);

    let call = json!({"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}});
    let mut delta = call.clone();
    delta["index"] = 0.into();
    let calling = dictation(&[json!({"delta": {"tool_calls": [delta]}, "finish_reason": "tool_calls"})]);
    let tools = json!([{"type": "function", "function": {"name": "look"}}]);
    let body = json!({"messages": [says("user", &calling)], "tools": tools});
    ask(&mut kafka, "chat", from("ann", &body.to_string()));
    let body = json!({"messages": [{"role": "tool", "tool_call_id": "c1", "content": "found"}], "tools": tools});
    let result = ask(&mut kafka, "chat", from("ann", &body.to_string()));
    assert_eq!(prompt(&result), ["one", "ONE", "two", "TWO", "three", "THREE", &calling, "", "found"]);
    assert_eq!(result["request"]["messages"][7]["tool_calls"], json!([call]));

    kafka.produce("chat", 0, &[from("ann", r#"{"prompt": "raw"}"#)]);
    assert!(kafka.await_records("chat.dlq", 1)[0].header("fatwood.error.message").starts_with("a raw prompt has no"));

    for (key, text) in [("bob", "hi"), ("bob", "again"), ("", "private"), ("", "stranger")] {
        let request = node.agent().post(format!("{}/v1/chat/completions", node.url())).header("Fatwood-Key", key);
        let body = json!({"model": "chat", "messages": [says("user", text)]});
        assert_eq!(request.content_type("application/json").send(body.to_string()).unwrap().status(), 200);
    }
    let results = kafka.records("chat.out");
    assert_eq!(["again", "stranger"].map(|last| prompt_of(&results, last)), ["hi HI again", "stranger"]);

    // The cache answers a question only after the same turns, and its answer is a turn.
    let mut asks = |key, text: &str| ask(&mut kafka, "asks", from(key, &json!({"q": text}).to_string()));
    let results =
        [("ann", "hi"), ("ann", "why"), ("bob", "why"), ("cy", "hi"), ("cy", "how")].map(|(key, text)| asks(key, text));
    assert_eq!(results.each_ref().map(|it| it["cached"] == true), [false, false, false, true, false]);
    assert_eq!(prompt(&results[4]), ["hi", "HI", "how"]);
    node.run(&["replay", "asks", "--prompt", "{{ value.q }}?"]).success();
    assert_eq!(prompt_of(&kafka.records("asks.replay-1"), "how?"), "hi HI how?");
}

#[test]
fn a_window_is_one_turn_which_keeps_the_row_that_it_saw() {
    let mock = Mock::start();
    let keys = "format = 'text', memory = { turns = 9, ttl = '1h' }, window = { size = '1s' }, \
        lookup.user = { table = 'users', key = 'key' }, prompt = '{{ user }}{{ records | length }}'";
    let table = "tables.users = { topic = 'users', format = 'text' }\n";
    let node = Node::with_manifest(&format!("{table}{}{}", shouter(&mock), pipeline("chat", "shouter", keys)));
    let mut kafka = node.connect();
    kafka.produce("users", 0, &[from("ann", "old")]);
    produce_aged(&node, "chat", &[(30, "a"), (30, "b"), (20, "c")]);
    kafka.await_records("chat.out", 2);
    kafka.produce("users", 0, &[from("ann", "new")]);
    produce_aged(&node, "chat", &[(0, "d")]);
    assert_eq!(prompt_of(&kafka.await_records("chat.out", 3), "new1"), "old2 OLD2 old1 OLD1 new1");
}

#[test]
fn the_oldest_turns_make_room_for_the_answer() {
    let keys = "format = 'text', system = 'Be brief', max_tokens = 8, too_long = 'truncate', \
        memory = { turns = 20, ttl = '1h' }";
    let node = Node::with_manifest(&(models::tiny("tiny", "llama") + &pipeline("chat", "tiny", keys)));
    let mut kafka = node.connect();
    let mut texts = Vec::from_iter((0..12).map(|number| format!("question {number}")));
    texts.extend(["long ".repeat(200), "after".to_owned(), "and after".to_owned()]);
    kafka.produce("chat", 0, &Vec::from_iter(texts.iter().map(|text| from("ann", text))));
    let results = Vec::from_iter(kafka.await_records("chat.out", texts.len()).iter().map(Stored::json));

    let mut said = Vec::new();
    for (result, text) in results.iter().zip(&texts) {
        let turns = result["memory"]["turns"].as_u64().unwrap() as usize;
        said.push(text.as_str());
        assert_eq!(prompt(result), [&["Be brief"], &said[said.len() - 1 - 2 * turns..]].concat());
        assert_eq!((&result["request"]["max_tokens"], result["truncated"] == true), (&json!(8), text.len() > 900));
        said.push(result["text"].as_str().unwrap());
    }
    let turns = Vec::from_iter(results.iter().map(|result| result["memory"]["turns"].as_u64().unwrap()));
    assert!((1..11).contains(&turns[11]) && turns[12..] == [0, 0, 1], "{turns:?}");
    assert_eq!(figure(&node, "recalled_turns_total", "chat"), Some(turns.iter().sum()));
    assert_eq!(figure(&node, "dropped_turns_total", "chat"), Some((0..15).sum::<u64>() - turns.iter().sum::<u64>()));
}

#[test]
fn turns_make_room_in_the_output_and_go_with_their_results() {
    let mock = Mock::start();
    let chat = pipeline("chat", "shouter", "format = 'text', memory = { turns = 9, ttl = '1h' }");
    let node = Node::with_manifest(&format!("topics.'chat.out'.max_batch_bytes = '16KiB'\n{}{chat}", shouter(&mock)));
    let mut kafka = node.connect();
    // A result holds its text three times, and a turn twice.
    let [one, two] = ["a", "b"].map(|letter| letter.repeat(3800));
    ask(&mut kafka, "chat", from("ann", &one));
    assert_eq!(prompt(&ask(&mut kafka, "chat", from("ann", &two))), [two.as_str()]);
    assert_eq!(prompt(&ask(&mut kafka, "chat", from("ann", "three"))), [two.as_str(), &two.to_uppercase(), "three"]);

    let deleted = Wire::open(&node).call(2, &deleting_records("chat.out", -1)).topics.remove(0).partitions;
    assert_eq!(deleted[0].error_code, 0);
    kafka.produce("chat", 0, &[from("ann", "four")]);
    assert_eq!(prompt_of(&kafka.await_records("chat.out", 1), "four"), "four");
    eventually(PATIENCE, "the deleted turns to go", || (figure(&node, "turns", "chat") == Some(1)).then_some(()));
}

#[test]
fn a_guard_judges_only_what_the_record_adds() {
    let (mock, node) = (Mock::start(), Node::start());
    let manifest = |guards: &str| {
        let keys = format!("format = 'text', memory = {{ turns = 9, ttl = '1h' }}, guards = [{guards}]");
        format!("{}{}{}", crate::pipelines::SENTIMENT, shouter(&mock), pipeline("chat", "shouter", &keys))
    };
    node.apply(&manifest("")).success();
    let (mut kafka, rant) =
        (node.connect(), "This is awful, a terrible waste, and I hate every part of it. ".repeat(4));
    ask(&mut kafka, "chat", from("ann", &rant));
    node.apply(&manifest("{ model = 'sentiment', label = 'NEGATIVE' }")).success();
    kafka.produce("chat", 0, &[from("ann", "Thanks!"), Message::new(format!("{rant}\n{rant}\nThanks!"))]);
    assert_eq!(node.drained("chat")["lag"], 0);
    assert_eq!(Vec::from_iter(kafka.records("chat.dlq").into_iter().map(|it| it.message.key)), [None]);
    assert_eq!(kafka.records("chat.out")[1].json()["memory"]["turns"], 1);
}
