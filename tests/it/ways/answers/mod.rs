//! Tools, log-probabilities, penalties and choices, as records ask for them.

mod local;
mod remote;

use serde_json::{Value, json};

use crate::support::{Message, Stored};

fn weather() -> Value {
    let properties =
        json!({"city": {"enum": ["Paris", "Rome"]}, "days": {"type": "integer", "minimum": 1, "maximum": 7}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["city"]});
    json!({"type": "function", "function": {"name": "weather", "description": "Forecast", "parameters": parameters}})
}

fn chat(content: &str, mut fields: Value) -> Value {
    fields["messages"] = json!([{"role": "user", "content": content}]);
    fields
}

/// With one key, so that their outcomes keep their order.
fn records(bodies: &[Value]) -> Vec<Message> {
    bodies.iter().map(|body| Message::new(body.to_string()).with_key("in order")).collect()
}

fn values<const N: usize>(results: &[Stored]) -> [Value; N] {
    std::array::from_fn(|index| results[index].json())
}

#[track_caller]
fn assert_causes(letters: &[Stored], expected: &[(&str, &str)]) {
    for (letter, (kind, words)) in letters.iter().zip(expected) {
        let found = ["kind", "message"].map(|part| letter.header(&format!("fatwood.error.{part}")));
        assert!(found[0] == *kind && found[1].contains(words), "{found:?} is not {kind}: {words}");
    }
}
