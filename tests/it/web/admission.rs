//! The first user, the lost password, and a node that must never be open.

use std::fs;
use std::process::{Command, Stdio};

use super::{PASSWORD, ask, assert_fails, run_as, run_with};
use crate::support::command::Process;
use crate::support::{Finished, Node, PATIENCE, eventually, fatwood};

/// Only the Kafka port is beyond loopback, and nothing calls it.
fn serve_exposed(node: &Node, flags: &[&str]) -> Command {
    let mut command = fatwood();
    command.current_dir(node.folder()).args(["serve", "--kafka", "0.0.0.0:0", "--peer", &node.peer().to_string()]);
    command.args(["--http", node.url().trim_start_matches("http://")]).args(flags);
    command
}

#[test]
fn an_exposed_node_needs_users_and_stays_closed_without_them() {
    let mut node = Node::start();
    node.stop();
    for data in ["data", "new"] {
        assert_fails(Finished::run(&mut serve_exposed(&node, &["--data", data]), b""), 2, "--admin-password-file");
    }
    assert!(!node.folder().join("new").exists());
    let unreadable = ["--data", "new", "--admin-password-file", "missing"];
    assert_fails(Finished::run(&mut serve_exposed(&node, &unreadable), b""), 2, "cannot take a secret from missing");
    assert_fails(Finished::run(&mut serve_exposed(&node, &["--reset-admin"]), b""), 2, "needs the new password");

    node.restart();
    run_with(&node, &[], "user add root", PASSWORD).success();
    node.stop();
    let _exposed =
        Process::spawn(serve_exposed(&node, &["--data", "data"]).stdout(Stdio::null()).stderr(Stdio::null()));
    eventually(PATIENCE, "the node to be ready", || {
        node.agent().get(format!("{}/health/ready", node.url())).call().ok().filter(|it| it.status() == 200)
    });
    run_as(&node, "root", "user remove root", "").success();
    ask(&node, None, "GET /api/status", "").refuses(401, "unauthenticated", "--admin-password-file");
    assert_fails(run_with(&node, &[], "user add intruder", PASSWORD), 1, "takes only users");
}

#[test]
fn the_admin_is_made_once_and_can_be_reset() {
    let mut node = Node::start();
    let file = node.write("first", format!("{PASSWORD}\n"));
    node.write("node.toml", "admin_password_file = 'first'");
    node.set_flags(&["--config", "node.toml"]);
    node.restart();
    assert_fails(node.run(&["status"]), 1, "sign in");
    run_as(&node, "admin", "user password admin", "lost").success();

    fs::remove_file(&file).unwrap();
    node.restart();
    assert_fails(run_as(&node, "admin", "status", ""), 1, "not valid");

    node.write("first", PASSWORD);
    node.set_flags(&["--config", "node.toml", "--reset-admin"]);
    node.restart();
    run_as(&node, "admin", "user list", "").success();
    assert!(node.log().contains("leave out --reset-admin") && !node.log().contains(PASSWORD));
}
