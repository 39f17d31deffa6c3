//! Schemas outlast a crash, a restore, a migration and the loss of nodes.

use std::collections::BTreeSet;
use std::{fs, thread};

use serde_json::{Value, json};

use super::{Client, assert_refusal, record, wrapper};
use crate::api::list;
use crate::backup::{back_up, restore};
use crate::support::python::script;
use crate::support::{Cluster, Finished, Node, PATIENCE, eventually, project_file};

fn contents(node: &Node) -> [Value; 3] {
    ["/schemas?deleted=true", "/config", "/config/a%2Fb"].map(|path| Client::of(node).get(path))
}

/// Runs the manual's script.
fn migrate(old: &Node, new: &Node) {
    let manual = fs::read_to_string(project_file("docs/schema-registry.md")).unwrap();
    let file = new.write("migrate.py", manual.rsplit("```python").next().unwrap().split("```").next().unwrap());
    Finished::run(script(file.to_str().unwrap()).args([old.url(), new.url()]).env("no_proxy", "*"), b"").success();
}

#[test]
fn schemas_outlast_a_crash_a_migration_and_a_restore_after_which_no_id_is_given_again() {
    let mut node = Node::start();
    let client = Client::of(&node);
    client.send("PUT /config", &json!({"compatibility": "FULL"}));
    client.send("PUT /config/a%2Fb", &json!({"compatibility": "NONE"}));
    let proto = json!({"schemaType": "PROTOBUF", "schema": "syntax = \"proto3\"; message M { string a = 1; }"});
    let (first, second) = (record(&["a"]), record(&["b"]));
    let sent = [("gone", &record(&[])), ("z", &first), ("w", &wrapper("z")), ("a%2Fb", &first), ("a%2Fb", &second)];
    sent.into_iter().chain([("p", &proto)]).for_each(|(subject, schema)| _ = client.register(subject, schema));
    for path in ["gone", "gone?permanent=true", "w", "z", "a%2Fb/versions/1"] {
        client.delete(&format!("/subjects/{path}"));
    }
    let before = contents(&node);
    assert_eq!(list(&before[0]).len(), 5);
    node.kill();
    node.restart();
    assert_eq!(contents(&node), before);

    let heir = Node::start();
    for _ in 0..2 {
        migrate(&node, &heir);
        assert_eq!(contents(&heir), before);
    }
    assert_eq!(Client::of(&heir).register("new", &record(&["new"])), 6);

    let backup = back_up(&node, "backup");
    assert_eq!(Client::of(&node).register("lost", &record(&["lost"])), 6);
    restore(&mut node, &backup);
    assert_eq!(contents(&node), before);
    assert!(Client::of(&node).register("new", &record(&["new"])) > 100_000);
}

#[test]
fn rivals_on_three_nodes_are_checked_against_each_other_and_ids_outlast_the_leader_and_the_majority() {
    let mut cluster = Cluster::start(3);
    // No two of these are compatible, so only one can be the subject's.
    let rivals = [record(&["a"]), record(&["b"]), record(&["c"])];
    let race = |(node, rival): (&Node, &Value)| {
        let client = Client::of(node);
        let has_won = client.ask("POST /subjects/contested/versions", rival).status == 200;
        let own = |n| client.register(&format!("own-{}-{n}", node.id()), &record(&[&format!("f{}_{n}", node.id())]));
        (has_won, client.register("shared", &record(&["shared"])), Vec::from_iter((0..4).map(own)))
    };
    let outcomes = thread::scope(|scope| {
        let racers = Vec::from_iter(cluster.running().zip(&rivals).map(|pair| scope.spawn(move || race(pair))));
        Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()))
    });
    assert_eq!(outcomes.iter().filter(|(has_won, ..)| *has_won).count(), 1, "{outcomes:?}");
    assert!(outcomes.iter().all(|(_, shared, _)| *shared == outcomes[0].1), "{outcomes:?}");
    assert_eq!(BTreeSet::from_iter(outcomes.iter().flat_map(|(.., own)| own)).len(), 12, "{outcomes:?}");

    let leader = cluster.settle().metadata.leader.unwrap().0;
    cluster[leader].kill();
    let [writer, reader] = [leader % 3 + 1, (leader + 1) % 3 + 1];
    let id = Client::of(&cluster[writer]).register("after", &wrapper("shared"));
    assert_eq!(id, 15);
    let latest = Client::of(&cluster[reader]).get("/subjects/after/versions/latest");
    assert_eq!(latest["id"], id);

    cluster[writer].kill();
    let alone = Client::of(&cluster[reader]);
    eventually(PATIENCE, "the majority to go", || (alone.node.status()["cluster"]["majority"] == false).then_some(()));
    let get = |path: &str| alone.try_once(&format!("GET {path}"), &Value::Null);
    assert_eq!(get("/schemas/ids/15").json()["schema"], latest["schema"]);
    assert_eq!(get("/subjects/shared/versions/1?deleted=true").json()["id"], outcomes[0].1);
    assert_refusal(&get("/schemas/ids/16"), 50301, "majority");

    let survivor = &mut cluster[reader];
    survivor.kill();
    survivor.run(&["cluster", "recover", "--data", "data", "--yes"]).success();
    survivor.restart();
    assert_eq!(Client::of(survivor).get("/subjects/after/versions/latest"), latest);
    assert_eq!(Client::of(survivor).register("recovered", &record(&["r"])), 100_016);
}
