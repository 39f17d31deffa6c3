//! Both ports over TLS, with real clients, and the files changing under a running node.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use super::{PASSWORD, assert_fails, order, run_with};
use crate::support::python::script;
use crate::support::{Authority, Finished, Node, PATIENCE, eventually};

fn tool(node: &Node, program: &str, line: &str, stdin: &str) -> Finished {
    Finished::run(Command::new(program).current_dir(node.folder()).args(line.split(' ')), stdin.as_bytes())
}

fn curl(node: &Node, line: &str) -> Finished {
    tool(node, "curl", &format!("-sS --noproxy * --cacert ca.pem {line}"), "")
}

#[test]
fn real_clients_sign_in_over_tls_with_a_password_or_a_certificate() {
    let authority = Authority::new("shop");
    let node = Node::options().tls(&authority).admin(PASSWORD).manifest("topics.orders.partitions = 1").start();
    let (url, kafka) = (node.url(), node.kafka());
    ["ann", "nobody"].into_iter().for_each(|name| authority.certify(name, node.folder()));
    order(&node, "user add ann --no-password");
    order(&node, "acl grant ann read,write --topic orders");

    let visitor = curl(&node, &format!("--cert ann.pem --key ann.key {url}/api/status")).json::<serde_json::Value>();
    assert!(visitor["visitor"]["user"] == "ann" && visitor["tls"] == true, "{visitor}");
    assert_eq!(curl(&node, &format!("{url}/health/live")).success(), "live\n");
    assert!(curl(&node, &format!("{url}/api/status")).success().contains("sign in"));
    assert!(curl(&node, &format!("--cert nobody.pem --key nobody.key {url}/")).success().contains("is not a user"));
    Authority::new("other").certify("admin", node.folder());
    assert_ne!(curl(&node, &format!("--cert admin.pem --key admin.key {url}/api/users")).code, Some(0));

    let as_ann = [("FATWOOD_CLIENT_CERT", "ann.pem"), ("FATWOOD_CLIENT_KEY", "ann.key")];
    run_with(&node, &as_ann, "produce orders", "fatwood").success();
    let kcat = format!("-b {kafka} -m 60 -t orders -X security.protocol=SSL -X ssl.ca.location=ca.pem");
    let kcat = format!("{kcat} -X ssl.certificate.location=ann.pem -X ssl.key.location=ann.key");
    tool(&node, "kcat", &format!("-P {kcat}"), "kcat\n").success();
    let mut python = script("../it/web/tls.py");
    let read = Finished::run(python.current_dir(node.folder()).args([&kafka, PASSWORD]), b"").success();
    assert_eq!(read, "fatwood kcat confluent-kafka kafka-python large\n".repeat(2));
    assert_eq!(tool(&node, "kcat", &format!("-C -e -c 2 {kcat}"), "").success(), "fatwood\nkcat\n");
    assert_eq!(order(&node, "consume orders --exit").lines().count(), 5);

    let plain = url.replace("https", "http");
    assert_fails(run_with(&node, &[], &format!("status --url {plain}"), ""), 2, "use https://");
    assert_fails(Finished::run(node.command().env_remove("FATWOOD_CA_FILE").arg("status"), b""), 1, "--ca-file");
    assert_fails(run_with(&node, &[], "status --client-cert ann.pem --client-key admin.key", ""), 2, "not the key");
    let mut kafka = TcpStream::connect(kafka).unwrap();
    kafka.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 255, 255]).unwrap();
    assert_eq!(kafka.read(&mut [0]).unwrap_or(0), 0);
    eventually(PATIENCE, "the log to say why", || {
        (node.log().matches("the client does not speak TLS").count() >= 2).then_some(())
    });
}

#[test]
fn files_are_reloaded_and_bad_ones_leave_the_old_in_use() {
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let mut node = Node::options().tls(&old).start();
    let silent = [node.kafka(), node.url().replace("https://", "")].map(|port| TcpStream::connect(port).unwrap());

    let hang_up = |node: &Node| kill_process(Pid::from_raw(node.pid() as i32).unwrap(), Signal::HUP).unwrap();
    let ((certificate, key), (expired, its_key)) = (new.issue("node", 2999), new.issue("node", 2001));
    let encrypted = key.replace("PRIVATE KEY", "ENCRYPTED PRIVATE KEY");
    // The node may look between two writes, so no mix of neighbours here is a good pair.
    let faults = [
        (&certificate[..200], &its_key, "node.pem: it is cut short"),
        (&certificate, &its_key, "node.key: it is not the key of the first certificate in node.pem"),
        (&certificate, &encrypted, "node.key: the key is encrypted"),
        (&certificate, &certificate, "node.key: it has no private key"),
        (&expired, &its_key, "node.pem: its certificate has expired"),
    ];
    for (certificate, key, fault) in faults {
        node.write("node.pem", certificate);
        node.write("node.key", key);
        hang_up(&node);
        let said = format!("keeping the TLS certificate that is in use: {fault}");
        eventually(PATIENCE, &said, || node.log().contains(&said).then_some(()));
        assert!(node.get("/metrics").1.contains("fatwood_tls_certificate_expiry_timestamp_seconds 32472144000\n"));
    }
    eventually(PATIENCE, "the metric", || node.get("/metrics").1.contains("tls_files_refused 1\n").then_some(()));

    // With no signal.
    node.write("node.pem", &certificate);
    node.write("node.key", &key);
    node.write("ca.pem", new.pem());
    eventually(PATIENCE, "the new certificate", || (node.run(&["status"]).code == Some(0)).then_some(()));
    node.run_with_input(&["produce", "orders"], b"one").success();
    node.write("old.pem", old.pem());
    assert_fails(node.run(&["status", "--ca-file", "old.pem"]), 1, "cannot trust");

    for mut connection in silent {
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(connection.read(&mut [0]).unwrap(), 0, "a handshake that never begins is ended");
    }
    node.stop();
    node.write("node.key", its_key);
    assert_fails(Finished::run(&mut node.serve_command(), b""), 2, "it is not the key");
    node.write("half.toml", "tls_cert = 'node.pem'");
    assert_fails(node.run(&["check", "--config", "half.toml"]), 2, "both --tls-cert and --tls-key");
}

#[test]
fn a_plain_port_says_so_and_ends_a_request_that_never_does() {
    let node = Node::start();
    let mut slow = TcpStream::connect(node.url().replace("http://", "")).unwrap();
    slow.write_all(b"GET /health/live HTTP/1.1\r\nhost: localhost\r\n").unwrap();
    assert_fails(node.run(&["status", "--url", &node.url().replace("http", "https")]), 1, "does not speak TLS");
    slow.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(slow.read(&mut [0]).unwrap(), 0);
}
