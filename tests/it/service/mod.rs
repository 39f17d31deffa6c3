//! A node as systemd sees it: what it says, its signals, the watchdog, reloads and the log.

use crate::support::node::NodeOptions;
use crate::support::{Node, Notices};

fn watched(notices: &Notices) -> NodeOptions {
    Node::options().env("NOTIFY_SOCKET", notices.path()).env("WATCHDOG_USEC", "1000000")
}

#[test]
fn a_node_tells_of_its_start_and_its_stop() {
    let notices = Notices::listen();
    let mut node = watched(&notices).start();
    notices.expect("STATUS=Starting: recovering the log");
    notices.expect("READY=1");
    notices.expect("WATCHDOG=1");
    node.stop();
    notices.expect("STOPPING=1");
    assert!(!notices.all().is_empty());
}
