//! Calls to pipelines and to models, made through OpenAI's routes. The model is a server that shouts.

mod cluster;
mod pipelines;
mod streams;

use std::io::{BufRead, BufReader, Lines};
use std::thread::{self, JoinHandle};

use serde_json::{Value, json};
use ureq::BodyReader;

use crate::protocol::connection;
use crate::remote::mock::Mock;
use crate::support::{Node, PATIENCE, eventually};

/// With room for every call that a test holds.
fn model(mock: &Mock) -> String {
    format!("models.shout = {{ endpoint = '{}', concurrency = 128 }}\n", mock.url())
}

/// From the topic of its name to `NAME.out`.
fn pipeline(name: &str, keys: &str) -> String {
    format!("[pipelines.{name}]\ninput = '{name}'\noutput = '{name}.out'\nmodel = 'shout'\n{keys}\n")
}

fn chat(target: &str, text: &str) -> Value {
    json!({"model": target, "messages": [{"role": "user", "content": text}]})
}

/// Makes calls, each with these headers.
#[derive(Clone)]
struct Caller {
    agent: ureq::Agent,
    url: String,
    headers: Vec<(&'static str, String)>,
}

/// An answer, or an error in its place.
#[derive(Debug)]
struct Ending(Value);

struct Stream {
    lines: Lines<BufReader<BodyReader<'static>>>,
    id: String,
    text: String,
}

impl Caller {
    fn of(node: &Node) -> Caller {
        Caller { agent: node.agent(), url: node.url(), headers: Vec::new() }
    }

    fn with(mut self, header: &'static str, value: &str) -> Caller {
        self.headers.push((header, value.to_owned()));
        self
    }

    /// Calls again while an election is in the way, unless that would add a second record.
    fn open(&self, route: &str, body: &Value) -> Result<BodyReader<'static>, Ending> {
        eventually(PATIENCE, "a call to be taken", || {
            let request = self.agent.post(format!("{}/v1/{route}", self.url)).content_type("application/json");
            let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
            let response = request.send(body.to_string()).unwrap();
            if response.status() == 200 {
                return Some(Ok(response.into_body().into_reader()));
            }
            let error: Value = serde_json::from_reader(response.into_body().into_reader()).unwrap();
            let is_broken = error["error"]["message"].as_str().unwrap().contains("being probed");
            let may_pass = ["unavailable", "no_majority"].iter().any(|code| error["error"]["code"] == *code);
            (!may_pass || is_broken || error["error"]["id"].is_string()).then_some(Err(Ending(error)))
        })
    }

    fn post(&self, route: &str, body: &Value) -> Ending {
        self.open(route, body).map_or_else(|error| error, |body| Ending(serde_json::from_reader(body).unwrap()))
    }

    fn ask(&self, target: &str, text: &str) -> Ending {
        self.post("chat/completions", &chat(target, text))
    }

    fn ask_aside(&self, target: &'static str, text: &str) -> JoinHandle<Ending> {
        let (caller, text) = (self.clone(), text.to_owned());
        thread::spawn(move || caller.ask(target, &text))
    }

    fn stream(&self, mut body: Value) -> Result<Stream, Ending> {
        body["stream"] = true.into();
        let lines = BufReader::new(self.open("chat/completions", &body)?).lines();
        Ok(Stream { lines, id: String::new(), text: String::new() })
    }
}

impl Ending {
    #[track_caller]
    fn text(&self) -> &str {
        self.0["choices"][0]["message"]["content"].as_str().unwrap_or_else(|| panic!("{self:?}"))
    }

    /// Gives the outcome's id, if the error has one.
    #[track_caller]
    fn refuses(&self, code: &str, advice: &str) -> Option<&str> {
        let error = &self.0["error"];
        assert!(error["code"] == code && error["message"].as_str().unwrap().contains(advice), "{self:?}");
        error["id"].as_str()
    }
}

impl Stream {
    /// False at the end.
    fn advance(&mut self) -> Result<bool, Ending> {
        let data = self.lines.find_map(|line| line.unwrap().strip_prefix("data: ").map(str::to_owned)).unwrap();
        let Ok(chunk) = serde_json::from_str::<Value>(&data) else { return Ok(data != "[DONE]") };
        let Some(id) = chunk["id"].as_str() else { return Err(Ending(chunk)) };
        self.id = id.to_owned();
        self.text += chunk["choices"][0]["delta"]["content"].as_str().unwrap_or_default();
        Ok(true)
    }

    #[track_caller]
    fn until(mut self, start: &str) -> Stream {
        while !self.text.starts_with(start) {
            assert!(self.advance().unwrap(), "it ended with {:?}", self.text);
        }
        self
    }

    fn finish(&mut self) -> Result<&str, Ending> {
        while self.advance()? {}
        Ok(&self.text)
    }
}

fn metric(node: &Node, series: &str) -> Option<usize> {
    connection::metric(node, &format!("fatwood_{series}")).map(|value| value as usize)
}

#[track_caller]
fn await_metric(node: &Node, series: &str, value: usize) {
    eventually(PATIENCE, &format!("{series} to be {value}"), || (metric(node, series) == Some(value)).then_some(()));
}

#[track_caller]
fn await_asked(mock: &Mock, text: &str, times: usize) {
    eventually(PATIENCE, &format!("the model to be asked {text:?}"), || {
        (mock.asked(text).len() >= times).then_some(())
    });
}
