//! The Schema Registry.

mod lasting;
mod limits;
mod rights;
mod routes;

use serde_json::{Value, json};

use crate::api::{Answer, call_by};
use crate::support::python::script;
use crate::support::{Finished, Node, PATIENCE, eventually};

const PASSWORD: &str = "sesame";

/// Whoever calls a node's registry.
struct Client<'a> {
    node: &'a Node,
    authorization: Option<String>,
}

impl Client<'_> {
    fn of(node: &Node) -> Client<'_> {
        Client { node, authorization: None }
    }

    /// A null body is none.
    #[track_caller]
    fn try_once(&self, route: &str, body: &Value) -> Answer {
        let headers = Vec::from_iter(self.authorization.as_deref().map(|value| ("authorization", value)));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        call_by(&self.node.agent(), &self.node.url(), route, &headers, &body)
    }

    /// Asks again for as long as an election is in the way, or the node is busy.
    #[track_caller]
    fn ask(&self, route: &str, body: &Value) -> Answer {
        eventually(PATIENCE, route, || Some(self.try_once(route, body)).filter(|it| ![429, 503].contains(&it.status)))
    }

    #[track_caller]
    fn send(&self, route: &str, body: &Value) -> Value {
        let answer = self.ask(route, body);
        assert_eq!(answer.status, 200, "{route}: {answer:?}");
        answer.json()
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), &Value::Null)
    }

    #[track_caller]
    fn delete(&self, path: &str) -> Value {
        self.send(&format!("DELETE {path}"), &Value::Null)
    }

    /// Gives the id.
    #[track_caller]
    fn register(&self, subject: &str, schema: &Value) -> u64 {
        self.send(&format!("POST /subjects/{subject}/versions"), schema)["id"].as_u64().unwrap()
    }

    #[track_caller]
    fn is_refused(&self, route: &str, body: &Value, code: u16, advice: &str) {
        assert_refusal(&self.ask(route, body), code, advice);
    }
}

#[track_caller]
fn assert_refusal(answer: &Answer, code: u16, advice: &str) {
    let (error, status) = (answer.json(), if code < 1000 { code } else { code / 100 });
    assert_eq!((answer.status, &error["error_code"]), (status, &json!(code)), "{answer:?}");
    assert!(error["message"].as_str().unwrap().contains(advice), "{answer:?}");
    assert_eq!(answer.headers["content-type"], "application/vnd.schemaregistry.v1+json");
}

/// An Avro record of integers. Those whose names end in `?` have a default.
fn record(fields: &[&str]) -> Value {
    let fields = fields.iter().map(|field| match field.strip_suffix('?') {
        Some(name) => json!({"name": name, "type": "int", "default": 0}),
        None => json!({"name": field, "type": "int"}),
    });
    json!({"schema": json!({"type": "record", "name": "R", "fields": Vec::from_iter(fields)}).to_string()})
}

/// One that holds the first version of `subject`.
fn wrapper(subject: &str) -> Value {
    let schema = json!({"type": "record", "name": "Wrapper", "fields": [{"name": "inner", "type": "R"}]});
    json!({"schema": schema.to_string(), "references": [{"name": "R", "subject": subject, "version": 1}]})
}

fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

/// Makes an API key for the user.
fn key_of(node: &Node, user: &str) -> String {
    let admin = Client { node, authorization: Some(crate::support::node::basic("admin", PASSWORD)) };
    admin.send(&format!("POST /api/users/{user}/keys"), &json!({"label": "registry"}))["key"].as_str().unwrap().into()
}

#[test]
fn confluent_s_client_and_its_three_serializers_work_unchanged() {
    let node = Node::options().admin(PASSWORD).start();
    let arguments = [node.kafka(), node.url(), format!("admin:{PASSWORD}"), key_of(&node, "admin")];
    let passed = Finished::run(script("with_registry.py").args(arguments), b"").success();
    assert_eq!(passed, "avro\njson_schema\nprotobuf\nadministration\n");
}
