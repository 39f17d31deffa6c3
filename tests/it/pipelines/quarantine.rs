//! A record that keeps ending the process. The model is a server here, so that a test can see which record is being run.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use super::sources;
use crate::protocol::connection::metric;
use crate::support::{Message, Node, PATIENCE, eventually};

const ANSWER: &str = r#"{"choices": [{"message": {"content": "Yes."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 50, "completion_tokens": 10}}"#;
const HELD: &str = "hold this";

/// Its server answers at once, but hands over each request for [`HELD`].
fn start() -> (Node, Receiver<TcpStream>) {
    start_with("")
}

fn start_with(keys: &str) -> (Node, Receiver<TcpStream>) {
    let (listener, (sender, held)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let sender = sender.clone();
            thread::spawn(move || match read_body(&stream) {
                Some(body) if body.contains(HELD) => drop(sender.send(stream)),
                _ => answer(stream),
            });
        }
    });
    let node = Node::with_manifest(&format!(
        "models.far.endpoint = 'http://{address}/v1'
        pipelines.p = {{ input = 'in', output = 'out', model = 'far', format = 'text'{keys} }}
        pipelines.other = {{ input = 'beside', output = 'copied' }}"
    ));
    (node, held)
}

fn read_body(stream: &TcpStream) -> Option<String> {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = head.filter_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()).last()?;
    std::io::read_to_string(reader.take(length)).ok()
}

fn answer(mut stream: TcpStream) {
    let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close";
    // The node may have been killed.
    let _ = write!(stream, "{head}\r\ncontent-length: {}\r\n\r\n{ANSWER}", ANSWER.len());
}

fn quarantined(node: &Node) -> bool {
    metric(node, "fatwood_pipeline_runners_quarantined") == Some(1)
}

#[test]
fn the_record_that_keeps_crashing_the_node_becomes_a_dead_letter_and_full_speed_returns() {
    let (mut node, held) = start();
    let note = |offset| Message::new(if offset == 5 { HELD } else { "harmless" }).with_key("k");
    let mut client = node.real_client();
    client.produce("in", 0, &Vec::from_iter((0..20).map(note)));
    let (mut crashes_alone, mut beside) = (0, 0);
    eventually(PATIENCE, "a dead letter", || {
        if let Ok(_request) = held.try_recv() {
            if quarantined(&node) {
                let mut kafka = node.connect();
                kafka.produce("beside", 0, &[Message::new("{}")]);
                (crashes_alone, beside) = (crashes_alone + 1, beside + 1);
                assert!(node.status_of("pipelines", "other")["lag"].as_i64() > Some(0));
                assert!(kafka.count("copied") < beside, "another pipeline ran beside a record that was alone");
            }
            node.kill();
            node.restart();
        }
        (node.connect().count("p.dlq") > 0).then_some(())
    });
    assert!(crashes_alone >= 3);
    node.drained("p");
    assert_eq!(sources(&client.records("out")), Vec::from_iter((0..20).filter(|&offset| offset != 5)));
    let [letter] = &client.records("p.dlq")[..] else { panic!("an innocent record was condemned") };
    assert_eq!((letter.text(), letter.header("fatwood.error.kind")), (HELD, "crash"));

    client.await_records("copied", beside);
    client.produce("in", 0, &[Message::new(HELD), Message::new(HELD)]);
    let together = [(); 2].map(|()| held.recv_timeout(PATIENCE).unwrap());
    assert!(!quarantined(&node));
    together.into_iter().for_each(answer);
}

#[test]
fn five_kills_and_a_clean_stop_during_one_record_do_not_condemn_it() {
    let (mut node, held) = start();
    node.connect().produce("in", 0, &[Message::new(HELD)]);
    for _ in 0..5 {
        let _request = held.recv_timeout(PATIENCE).unwrap();
        node.kill();
        node.restart();
    }
    eventually(PATIENCE, "the record to run alone", || quarantined(&node).then_some(()));
    let _request = held.recv_timeout(PATIENCE).unwrap();
    node.stop();
    assert!(!node.data_folder().join("crashes").exists());
    node.restart();
    eventually(PATIENCE, "its result", || {
        assert!(!quarantined(&node));
        held.try_iter().for_each(answer);
        (node.connect().count("out") == 1).then_some(())
    });
    assert_eq!(node.connect().count("p.dlq"), 0);
}

#[test]
fn a_search_does_not_wait_for_a_limit() {
    let (mut node, held) = start_with(", limits.default.tokens_per_minute = 1");
    node.connect().produce("in", 0, &[vec![Message::new(HELD)], vec![Message::new("harmless"); 3]].concat());
    for _ in 0..3 {
        let _request = held.recv_timeout(PATIENCE).unwrap();
        node.kill();
        node.restart();
    }
    eventually(PATIENCE, "the search to get through hours of allowance", || {
        held.try_iter().for_each(answer);
        (node.connect().count("out") == 4 && !quarantined(&node)).then_some(())
    });
}
