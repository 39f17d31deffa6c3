//! The JSON API and its guard, as a program outside the node sees them.

mod cluster;
pub mod guard;
mod outcomes;
mod records;
mod refusals;
mod transactions;

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use crate::support::{Node, PATIENCE, eventually};

pub const CLASSIFIER: &str =
    concat!("models.tiny.source = '", env!("CARGO_MANIFEST_DIR"), "/tests/references/tiny/bert-classifier'\n");

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// Checks that it is a refusal with this status and type, whose message says `advice`.
    #[track_caller]
    pub fn refuses(&self, status: u16, kind: &str, advice: &str) {
        let error = &self.json()["error"];
        // In OpenAI's form, it is the code.
        let found = error.get("code").unwrap_or(&error["type"]).as_str();
        let found = found.map(|it| if it == "invalid_api_key" { "unauthenticated" } else { it });
        assert_eq!((self.status, found), (status, Some(kind)), "{self:?}");
        assert!(error["message"].as_str().unwrap().contains(advice), "{self:?}");
        assert_eq!(self.headers["content-type"], "application/json");
    }
}

/// `route` is a method and a path. A `body` that is not empty is sent as JSON.
#[track_caller]
fn call(url: &str, route: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
    call_by(&config.build().new_agent(), url, route, headers, body)
}

#[track_caller]
pub fn call_by(agent: &ureq::Agent, url: &str, route: &str, headers: &[(&str, &str)], body: &str) -> Answer {
    let (method, path) = route.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(format!("{url}{path}"));
    for (name, value) in headers.iter().chain((!body.is_empty()).then_some(&("content-type", "application/json"))) {
        request = request.header(*name, *value);
    }
    let (head, mut body) = agent.run(request.body(body).unwrap()).unwrap().into_parts();
    let body = String::from_utf8_lossy(&body.with_config().limit(u64::MAX).read_to_vec().unwrap()).into_owned();
    Answer { status: head.status.as_u16(), headers: head.headers, body }
}

/// Asks again for as long as an election is in the way.
#[track_caller]
fn insist(node: &Node, route: &str, body: &str) -> Value {
    let answer =
        eventually(PATIENCE, route, || Some(call(&node.url(), route, &[], body)).filter(|it| it.status != 503));
    assert_eq!(answer.status, 200, "{route}: {answer:?}");
    answer.json()
}

#[track_caller]
fn post(node: &Node, path: &str, body: Value) -> Value {
    insist(node, &format!("POST /api/{path}"), &body.to_string())
}

#[track_caller]
fn get(node: &Node, path: &str) -> Value {
    insist(node, &format!("GET /api/{path}"), "")
}

/// A page for which every partition was within reach.
#[track_caller]
fn page(node: &Node, topic: &str, query: &str) -> Value {
    eventually(PATIENCE, "every partition to answer", || {
        let page = get(node, &format!("topics/{topic}/records?{query}"));
        list(&page["unread"]).iter().all(|unread| !unread["offsets"].is_null()).then_some(page)
    })
}

/// Every record, by paging back from the latest. Each page is asked of the next of `nodes`.
#[track_caller]
fn history(nodes: &[&Node], topic: &str, limit: usize) -> Vec<Value> {
    let (mut records, mut query) = (Vec::new(), format!("limit={limit}"));
    for node in nodes.iter().cycle() {
        let page = page(node, topic, &query);
        records.splice(..0, list(&page["records"]).iter().cloned());
        let Some(older) = page["older"].as_str() else { break };
        query = format!("limit={limit}&before={older}");
    }
    records
}

/// Follows a ticket until the outcome is known.
#[track_caller]
fn outcome(node: &Node, pipeline: &str, receipt: &Value) -> Value {
    let mut last = receipt.clone();
    eventually(PATIENCE, "an outcome", || {
        last = get(node, &format!("pipelines/{pipeline}/outcome?wait_ms=30000&ticket={}", text(&last["ticket"])));
        (last["outcome"] != "pending").then(|| last.clone())
    })
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

#[track_caller]
fn values(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| text(&record["value"]["text"])).collect()
}
