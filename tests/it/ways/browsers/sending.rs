//! JSON values, binary values and lists of records.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use super::{ask, post, post_as};
use crate::api::{list, text};
use crate::support::{Node, PATIENCE, eventually};

const MANIFEST: &str = "
    topics = { one = {}, wide = {}, three = { partitions = 3, max_batch_bytes = 1000 }, in = { partitions = 2 } }
    pipelines.p = { input = 'in', output = 'out', value = \"{'twice': value.n * 2}\" }
";

#[test]
fn a_request_holds_json_binary_or_many_records() {
    let node = Node::with_manifest(MANIFEST);
    let send = |body: &str| ask(&node, "POST /api/topics/one/records", &[], body);
    let (exact, deep) = (r#"{"n": 12345678901234567890123, "n": 1.10}"#, "[".repeat(100_000) + &"]".repeat(100_000));
    let body = format!(
        r#"[{{"key": 7, "value": {exact}}}, {{"value": "\"a\"\n"}}, {{"key": "k", "value": null}}, {{"value": {deep}}},
           {{"key_base64": "/wA=", "value_base64": "AP8=", "headers": [{{"name": "h", "value_base64": "/g=="}}]}}]"#
    );
    assert_eq!(send(&body).json(), json!(Vec::from_iter((0..5).map(|n| json!({"partition": 0, "offset": n})))));
    let batches = node.connect().batches("one");
    let stored = Vec::from_iter(batches.iter().flat_map(|(_, batch)| batch.records()).map(Result::unwrap));
    let pairs = Vec::from_iter(stored.iter().map(|it| (it.key.as_deref(), it.value.as_deref())));
    let expected = [
        (Some(&b"7"[..]), Some(exact.as_bytes())),
        (None, Some(&b"\"a\"\n"[..])),
        (Some(&b"k"[..]), None),
        (None, Some(deep.as_bytes())),
        (Some(&b"\xff\0"[..]), Some(&b"\0\xff"[..])),
    ];
    assert!(pairs == expected, "{:?}", &pairs[..3]);
    assert_eq!(stored[4].headers[0].value.as_deref(), Some(&b"\xfe"[..]));

    // One wrong record keeps the others out.
    send(r#"[{"value": "a"}, {"valeu": "b"}]"#).refuses(400, "invalid", "record 1");
    send(r#"[{"value": "a"}, {"value": "b", "partition": 1}]"#).refuses(404, "not_found", "no partition 1");
    send(r#"{"value": "a", "value_base64": ""}"#).refuses(400, "invalid", "only one of");
    send(r#"{"value_base64": "?"}"#).refuses(400, "invalid", "value_base64");
    send("7").refuses(400, "invalid", "a record, such as");
    send(&json!(vec![json!({"value": 0}); 1001]).to_string()).refuses(413, "too_large", "1001 records");
    let headed =
        |count, last: &str| format!(r#"{{"value": 0, "headers": [{}{last}]}}"#, r#"{"name":"a"},"#.repeat(count));
    let fullest = headed(9_999, r#"{"name":"a"}"#);
    // It never comes to the last of these, which is no header.
    send(&headed(10_001, "7")).refuses(413, "too_large", "the limit is 10000");
    send(&format!("[{}]", [fullest.as_str(); 6].join(","))).refuses(413, "too_large", "50000 headers in all");
    assert_eq!(ask(&node, "POST /api/topics/wide/records", &[], &fullest).status, 200);
    assert_eq!((send("[]").json(), node.connect().count("one")), (json!([]), 5));

    // These need several batches in each partition.
    let many = Vec::from_iter((0..300).map(|n| json!({"key": n % 10, "value": format!("{n:040}")})));
    let receipts = post(&node, "topics/three/records", json!(many));
    let stored = node.connect().records("three");
    assert!(stored.len() == 300 && stored.is_sorted_by_key(|it| (it.partition, it.text().to_owned())));
    for record in stored {
        let receipt = &receipts[record.text().parse::<usize>().unwrap()];
        assert_eq!(*receipt, json!({"partition": record.partition, "offset": record.offset}));
    }
    let large = json!([{"value": "a"}, {"value": "x".repeat(1000)}]);
    post_as(&node, "admin", "topics/three/records", large).refuses(413, "too_large", "max_batch_bytes");

    let questions = json!([{"value": {"n": 1}, "partition": 1}, {"value": {"n": 2}, "partition": 0}]);
    for (receipt, twice) in list(&post(&node, "pipelines/p/records", questions)).iter().zip([2, 4]) {
        let route = format!("GET /api/pipelines/p/outcome?wait_ms=30000&ticket={}", text(&receipt["ticket"]));
        let found = || Some(ask(&node, &route, &[], "").json()).filter(|it| it["outcome"] == "result");
        assert_eq!(
            eventually(PATIENCE, "a result", found)["record"]["value"]["text"],
            json!({"twice": twice}).to_string()
        );
    }
}

#[test]
fn bodies_that_stop_keep_no_other_request_out() {
    let node = Node::with_manifest(MANIFEST);
    let begin = |path: &str| {
        let mut socket = TcpStream::connect(node.url().replace("http://", "")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let headers = "content-type: application/json\r\ncontent-length: 99\r\nexpect: 100-continue";
        socket.write_all(format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
        // This shows that the node waits for the body.
        assert_eq!(BufReader::new(&socket).lines().next().unwrap().unwrap(), "HTTP/1.1 100 Continue", "{path}");
        socket.write_all(b"{").unwrap();
        socket
    };
    for path in ["/api/topics/one/records", "/api/pipelines/p/records", "/api/topics/one/tokens", "/v1/feedback"] {
        // More than there are turns.
        let _stopped = Vec::from_iter((0..65).map(|_| begin(path)));
        post(&node, "topics/one/records", json!({"value": path}));
        assert_eq!(ask(&node, "GET /api/topics/one/records", &[], "").status, 200);
    }
}
