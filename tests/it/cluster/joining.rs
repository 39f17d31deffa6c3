//! Who is let into a cluster, and who is not.

use std::fs;
use std::time::SystemTime;

use serde_json::Value;

use super::status::await_states;
use crate::commands::refusal;
use crate::support::{Cluster, Finished, Node, PATIENCE, eventually};

fn token_of(node: &Node) -> String {
    node.run(&["cluster", "token"]).success().trim().to_owned()
}

/// A node that has never run.
fn newcomer() -> Node {
    let mut node = Node::start();
    node.stop();
    fs::remove_dir_all(node.data_folder()).unwrap();
    node
}

fn join(node: &Node, token: &str) -> Finished {
    Finished::run(node.serve_command().args(["--join", token]), b"")
}

#[test]
fn a_bad_token_is_refused_with_its_reason_and_the_same_folder_then_joins_with_a_good_one() {
    let (first, mut second) = (Node::with_manifest("topics.orders.partitions = 2"), newcomer());
    let printed = first.run(&["cluster", "token"]);
    assert!(printed.stderr.contains("only this machine can reach"), "{printed:?}");
    let good = printed.success().strip_suffix('\n').unwrap().to_owned();
    assert!(good.starts_with("fw1_") && !good.contains(char::is_whitespace), "{good}");
    for ttl in ["0s", "31d"] {
        assert!(refusal(first.run(&["cluster", "token", "--ttl", ttl]), 2).contains("from 1 second to 30 days"));
    }
    let brief: Value = first.run(&["cluster", "token", "--ttl", "1s", "--json"]).json();
    assert_eq!(brief["address"], first.peer().to_string());

    for garbled in ["secret", &good[..good.len() - 9]] {
        let message = refusal(join(&second, garbled), 2);
        assert!(message.contains("this is not a join token") && !message.contains(garbled), "{message}");
    }
    // The secret comes last.
    let (mut forged, at) = (good.clone(), good.len() - 9);
    forged.replace_range(at..=at, if &good[at..=at] == "A" { "B" } else { "A" });
    assert!(refusal(join(&second, &forged), 1).contains("the token is not one that this cluster gave"));
    // It is printed in whole seconds.
    let expires = humantime::parse_rfc3339(brief["expires"].as_str().unwrap()).unwrap();
    eventually(PATIENCE, "the token to expire", || {
        SystemTime::now().duration_since(expires).ok().filter(|it| it.as_secs() > 1)
    });
    assert!(refusal(join(&second, brief["token"].as_str().unwrap()), 1).contains("the token has expired"));
    assert_eq!(first.replication().nodes.len(), 1);

    second.set_flags(&["--join", &good]);
    second.restart();
    assert_eq!((second.id(), &second.status_of("topics", "orders")["partitions"]), (2, &2.into()));

    // A member ignores a token, whether it has expired or is another cluster's.
    let other = Node::start();
    for token in [brief["token"].as_str().unwrap(), &token_of(&other)] {
        second.set_flags(&["--join", token]);
        second.restart();
        assert_eq!((second.id(), &second.status()["cluster"]["id"]), (2, &first.status()["cluster"]["id"]));
    }
    assert!(second.log().contains("ignoring --join"));
    assert_eq!((first.replication().nodes.len(), other.replication().nodes.len()), (2, 1));
}

#[test]
fn another_clusters_node_with_a_members_id_and_address_is_not_let_in() {
    let talkative = || Node::options().env("FATWOOD_LOG", "warn,fatwood=debug,openraft=off");
    let (mut ours, mut theirs) = (Cluster::start_with(2, talkative), Cluster::start(2));
    ours[1].apply("topics.secrets.partitions = 1").success();
    let token = token_of(&ours[2]);
    ours[2].stop();
    theirs[2].stop();
    await_states(&ours[1], &["up", "down"]);

    fs::remove_dir_all(ours[2].data_folder()).unwrap();
    fs::rename(theirs[2].data_folder(), ours[2].data_folder()).unwrap();
    let logged = ours[2].log().len();
    ours[2].restart();
    let (stranger, turned_away) = (&ours[2], format!("a peer's connection has ended caller={}", ours[1].peer()));
    eventually(PATIENCE, "our node to have called", || stranger.log()[logged..].contains(&turned_away).then_some(()));

    assert_eq!(ours[1].status()["nodes"][1]["state"], "down");
    assert!(stranger.status()["topics"].as_array().unwrap().iter().all(|topic| topic["internal"] == true));
    assert!(refusal(join(&newcomer(), &token), 1).contains("is not of the cluster that gave this token"));
}
