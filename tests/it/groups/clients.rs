//! The scenarios in `tests/clients/groups.py`, with confluent-kafka and kafka-python.

use crate::support::python::script;
use crate::support::{Finished, Node};

fn play(scenario: &[&str]) {
    let node = Node::start();
    Finished::run(script("groups.py").arg(node.kafka()).args(scenario), b"").success();
}

#[test]
fn the_uniform_assignor_moves_only_what_it_must() {
    play(&["sharing", "uniform"]);
}

#[test]
fn classic_members_rebalance_cooperatively_and_a_static_one_restarts_unnoticed() {
    play(&["sharing", "cooperative-sticky"]);
}

#[test]
fn a_pattern_follows_topics_that_come_grow_and_go() {
    play(&["following"]);
}

#[test]
fn a_group_changes_its_protocol_only_when_it_is_empty() {
    play(&["switching"]);
}

#[test]
fn kafka_python_lists_describes_resets_and_deletes_a_group() {
    play(&["administering"]);
}
