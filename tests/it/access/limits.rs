//! Limits on the number of connections, and on their time.

use super::*;
use crate::protocol::connection::{BY_NAME, fetch_request, metric};
use crate::support::{PATIENCE, eventually};

#[track_caller]
fn await_closed(node: &Node, reason: &str) {
    let series = format!(r#"fatwood_kafka_closed_connections_total{{reason="{reason}"}}"#);
    eventually(PATIENCE, "the closed connection to be counted", || metric(node, &series).filter(|&count| count > 0));
}

#[test]
fn a_connection_past_either_limit_is_closed_until_another_leaves() {
    for flag in ["--max-connections", "--max-connections-per-address"] {
        let node = Node::options().flags(&[flag, "2"]).start();
        let mut seated = vec![Connection::open(&node), Connection::open(&node)];
        assert!(seated.iter_mut().all(Connection::is_served));
        assert!(Connection::open(&node).closes());
        await_closed(&node, "limit");
        assert!(node.log().contains(&format!("{flag} has been reached")));

        seated.pop();
        eventually(PATIENCE, "the seat to come free", || Connection::open(&node).is_served().then_some(()));
    }
}

#[test]
fn an_idle_connection_is_closed_but_not_one_that_waits_for_records() {
    let node = Node::options().manifest("[topics.t]").flags(&["--idle-timeout", "1s"]).start();
    let mut silent = Connection::open(&node);
    // This test may itself stall for long enough to be idle.
    let mut patient = eventually(PATIENCE, "an answer after longer than the limit", || {
        let mut patient = Connection::open(&node);
        let sent = patient.send(BY_NAME, &fetch_request("t", &[(0, 0)]).with_min_bytes(1).with_max_wait_ms(2000));
        patient.receive_unless_closed(sent).map(|_| patient)
    });
    assert!(silent.closes() && patient.closes());
    await_closed(&node, "idle");
}

#[test]
fn a_client_that_does_not_authenticate_in_time_is_closed() {
    let node = with_admin().flags(&["--login-timeout", "1s"]).start();
    assert!(Connection::open(&node).closes());
    await_closed(&node, "unauthenticated");
}
