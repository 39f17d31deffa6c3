//! `output_schema` and `response_format`: every result is JSON that fits, and nothing else becomes one.

use std::fs;

use serde_json::{Value, json};

use super::CHAT;
use crate::protocol::connection::metric;
use crate::support::{Message, Node, Stored, models, project_file};

fn named(schema: Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}})
}

fn chat(content: &str, mut fields: Value) -> Message {
    fields["messages"] = json!([{"role": "user", "content": content}]);
    Message::new(fields.to_string())
}

fn by_source(results: &[Stored]) -> Vec<Value> {
    let mut results = Vec::from_iter(results.iter().map(Stored::json));
    results.sort_by_key(|result| result["source"]["offset"].as_i64());
    results
}

#[test]
fn a_real_model_answers_in_the_schema_and_a_bad_request_fails_alone() {
    let node = Node::start();
    let properties = json!({"capital": {"type": "string", "maxLength": 20}, "big": {"type": "boolean"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["capital", "big"], "additionalProperties": false});
    node.write("capital.json", format!("\u{feff}{schema:#}").replace('\n', "\r\n"));
    let manifest = format!(
        r#"{CHAT}
        pipelines.open = {{ input = "requests", output = "answers", model = "chat", cache.ttl = "1h" }}
        [pipelines.capitals]
        input = "countries"
        output = "abroad"
        model = "chat"
        format = "text"
        prompt = "What is the capital of {{{{ value }}}}? Answer in JSON."
        output_schema = "./capital.json"
        routes = [{{ when = "result.json.capital == 'Paris'", output = "home" }}]"#
    );
    node.run(&["apply", node.write("capitals.toml", manifest).to_str().unwrap()]).success();

    let mut kafka = node.real_client();
    kafka.produce("countries", 0, &[Message::new("France")]);
    node.drained("capitals");
    assert_eq!((kafka.count("home"), kafka.count("abroad")), (1, 0));
    let home = kafka.records("home")[0].json();
    assert_eq!(serde_json::from_str::<Value>(home["text"].as_str().unwrap()).unwrap(), home["json"]);
    assert!(home["json"]["big"].is_boolean() && home["finish_reason"] == "stop", "{home}");
    assert_eq!(home["request"]["response_format"]["json_schema"]["schema"], schema);

    // After so many blank lines, the model would write nothing else.
    let blank =
        json!({"prompt": format!("a{}", " \n".repeat(30)), "max_tokens": 99, "response_format": named(schema.clone())});
    let requests = [
        Message::new(home["request"].to_string()),
        Message::new(blank.to_string()),
        chat(r#"Repeat exactly: {"name": "Ada"}"#, json!({"response_format": {"type": "json_object"}})),
        chat("Hello", json!({"response_format": {"type": "text"}, "max_tokens": 2})),
        chat("Hello", json!({"response_format": named(json!({}))})),
        chat("Hello", json!({"response_format": named(schema.clone()), "max_tokens": 5})),
        chat("Hello", json!({"response_format": named(schema), "stop": "big"})),
        chat("Hello", json!({"response_format": named(json!({"type": "array", "uniqueItems": true}))})),
    ];
    kafka.produce("requests", 0, &requests);
    let results = by_source(&kafka.await_records("answers", 4));
    assert_eq!(results[0]["json"], home["json"]);
    assert!(results[1]["json"]["big"].is_boolean() && !results[1]["text"].as_str().unwrap().contains('\n'));
    assert!(results[2]["json"] == json!({"name": "Ada"}) && results[3].get("json").is_none(), "{results:?}");

    let mut letters = kafka.await_records("open.dlq", 4);
    letters.sort_by_key(|letter| letter.header("__connect.errors.offset").to_owned());
    let causes =
        [("request", "is empty"), ("schema", "max_tokens"), ("schema", "stop string"), ("request", "uniqueItems")];
    for (letter, (kind, cause)) in letters.iter().zip(causes) {
        let message = letter.header("fatwood.error.message");
        assert!(letter.header("fatwood.error.kind") == kind && message.contains(cause), "{message}");
    }

    let mut other = home["request"].clone();
    other["response_format"] = named(json!({"const": [7]}));
    kafka.produce("requests", 0, &[&home["request"], &other].map(|request| Message::new(request.to_string())));
    let again = by_source(&kafka.await_records("answers", 6)).split_off(4);
    assert_eq!([&again[0]["cached"], &again[0]["json"], &again[1]["json"]], [&json!(true), &home["json"], &json!([7])]);

    node.drained("open");
    assert_eq!(metric(&node, r#"fatwood_pipeline_dead_letters_total{pipeline="open",kind="schema"}"#), Some(2));
    assert!(metric(&node, r#"fatwood_constrained_tokens_total{model="chat"}"#) > Some(0));
}

#[test]
fn a_random_model_keeps_to_an_inline_schema_after_a_restart_if_it_has_the_tokens() {
    let section = |name: &str, schema: &str| {
        let keys = format!("input = 'in', output = '{name}', model = '{name}', temperature = 1.5");
        format!("{}pipelines.{name} = {{ {keys}, output_schema = {schema} }}\n", models::tiny(name, name))
    };
    let schema = "{ type = 'array', minItems = 2, maxItems = 2, items = { type = 'string', maxLength = 3 } }";
    let mut node = Node::start();
    let refused = node.apply(&section("llama", "{ type = 'string', format = 'colour' }"));
    assert!(refused.code == Some(2) && refused.stderr.contains("pipelines.llama.output_schema: "), "{refused:?}");
    node.apply(&["qwen3", "llama"].map(|name| section(name, schema)).concat()).success();
    node.kill();
    node.restart();

    let mut kafka = node.real_client();
    kafka.produce("in", 0, &vec![Message::new(r#"{"prompt": "a"}"#); 20]);
    for result in kafka.await_records("qwen3", 20) {
        let texts: [String; 2] = serde_json::from_value(result.json()["json"].clone()).unwrap();
        assert!(texts.iter().all(|text| text.chars().count() <= 3), "{texts:?}");
    }
    // Its tokenizer has only a few letters.
    for letter in kafka.await_records("llama.dlq", 20) {
        assert!(letter.header("fatwood.error.message").ends_with("no token can follow"), "{letter:?}");
    }
}

#[test]
fn schemas_that_lead_nowhere_or_have_huge_patterns_fail_their_records_and_leave_the_breaker_closed() {
    // This model can open an array, and has no token to close it.
    let node = Node::start();
    let folder = node.folder().join("model");
    fs::create_dir(&folder).unwrap();
    for file in fs::read_dir(project_file("tests/references/tiny/llama")).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    let tokenizer = folder.join("tokenizer.json");
    fs::write(&tokenizer, fs::read_to_string(&tokenizer).unwrap().replace("\"z\"", "\"[\"")).unwrap();
    node.apply("models.m.source = './model'\npipelines.p = { input = 'in', output = 'out', model = 'm' }").success();

    let any_of =
        |patterns: Vec<String>| json!({"anyOf": Vec::from_iter(patterns.iter().map(|it| json!({"pattern": it})))});
    let mut cases = vec![(json!({"const": []}), "could not be kept to its schema: no token can follow"); 10];
    cases.push((any_of((0..33).map(|number| number.to_string()).collect()), "limit of 32 different patterns"));
    cases.push((any_of(vec![".{5001}".into()]), "the schema is not valid"));
    let ordinary = json!({"type": "null", "pattern": r"^[\w.+-]{1,64}@[\w-]+(\.\p{L}+)+ .{0,200}$"});
    let schemas = cases.iter().map(|(schema, _)| schema.clone()).chain([ordinary]);
    let requests =
        schemas.map(|schema| Message::new(json!({"prompt": "a", "response_format": named(schema)}).to_string()));
    let mut kafka = node.connect();
    kafka.produce("in", 0, &Vec::from_iter(requests));

    node.drained("p");
    let letters = kafka.records("p.dlq");
    assert_eq!((letters.len(), kafka.count("out")), (cases.len(), 1), "{letters:?}");
    for letter in letters {
        let (_, cause) = cases[letter.header("__connect.errors.offset").parse::<usize>().unwrap()];
        assert!(letter.header("fatwood.error.message").contains(cause), "{letter:?}");
    }
    assert_eq!(metric(&node, r#"fatwood_breaker_openings_total{model="m"}"#), Some(0));
}
