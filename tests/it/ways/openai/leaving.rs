//! Clients that wait, leave or misbehave, on bare sockets.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::api::call_by;
use crate::protocol::connection;
use crate::remote::mock::Mock;
use crate::support::models::roomy;
use crate::support::{Node, PATIENCE, eventually};

/// Of a prompt or an answer that the model would work on for minutes.
const TOKENS: usize = 200_000;

fn begin(node: &Node, headers: &str, body: &str) -> BufReader<TcpStream> {
    let mut socket = TcpStream::connect(node.url().replace("http://", "")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    write!(socket, "POST /v1/completions HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    BufReader::new(socket)
}

fn send(node: &Node, body: Value) -> BufReader<TcpStream> {
    let body = body.to_string();
    begin(node, &format!("content-length: {}", body.len()), &body)
}

#[track_caller]
fn read_until(socket: &mut BufReader<TcpStream>, text: &str) {
    assert!(socket.lines().any(|line| line.unwrap().contains(text)), "the answer ended without {text:?}");
}

fn metric(node: &Node, name: &str) -> usize {
    connection::metric(node, &format!("fatwood_{name}{{model=\"tiny\"}}")).expect(name) as usize
}

#[test]
fn a_client_that_leaves_frees_its_pages_and_none_holds_up_another() {
    let ((_model, manifest), mock) = (roomy("tiny", "qwen3", 1_000_000), Mock::start());
    let node = Node::with_manifest(&format!("{manifest}models.far.endpoint = '{}'", mock.url()));
    let await_pages = |are_used: bool| {
        let holds = || (metric(&node, "kv_cache_pages_used") > 0) == are_used;
        eventually(PATIENCE, &format!("pages in use to be {are_used}"), || holds().then_some(()));
    };
    let _never_sends = begin(&node, "content-length: 100", "{");

    for stream in [false, true] {
        let socket =
            send(&node, json!({"model": "tiny", "prompt": format!("{stream}").repeat(TOKENS / 5), "stream": stream}));
        await_pages(true);
        drop(socket);
        await_pages(false);
    }
    assert_eq!(metric(&node, "generation_tokens_total"), 0);

    let endless =
        json!({"model": "tiny", "prompt": "a", "max_tokens": TOKENS, "logit_bias": {"65": 100}, "stream": true});
    let mut stops_reading = send(&node, endless);
    read_until(&mut stops_reading, "data: ");
    let mut neighbour = send(&node, json!({"model": "tiny", "prompt": "b", "max_tokens": 3, "stream": true}));
    read_until(&mut neighbour, "data: [DONE]");
    drop(stops_reading);
    await_pages(false);
    assert!(metric(&node, "generation_tokens_total") < TOKENS);

    read_until(&mut send(&node, json!({"model": "far", "prompt": "hold on", "stream": true})), "HOLD");
    eventually(PATIENCE, "the node to hang up on the server", || (mock.books().hangups == 1).then_some(()));

    read_until(&mut begin(&node, "content-length: 9000000\r\nexpect: 100-continue", ""), "HTTP/1.1 413");
    let call = |route: &str, body: &str| call_by(&node.agent(), &node.url(), route, &[], body);
    call("POST /v1/completions", &format!("{{\"x\": {}", "[".repeat(1 << 20))).refuses(400, "invalid", "nested");
    let wrong_method = call("GET /v1/completions", "");
    wrong_method.refuses(405, "method", "Allow");
    assert_eq!(wrong_method.json()["error"]["type"], "invalid_request_error");
    assert_eq!(wrong_method.headers["allow"], "POST");
}
