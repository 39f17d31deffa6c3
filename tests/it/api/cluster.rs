//! Every node of three answers alike, whatever it holds, and a dead one hides only its own partitions.

use std::collections::BTreeSet;
use std::thread;

use kafka_protocol::messages::GroupId;
use serde_json::{Value, json};

use super::{CLASSIFIER, call, get, history, list, outcome, page, post, text, values};
use crate::protocol::connection::{self, Connection};
use crate::protocol::groups::{codes, commit_request, join_request};
use crate::support::{Cluster, Message, Node, PATIENCE, eventually};

fn cluster_with(manifest: &str) -> Cluster {
    let cluster = Cluster::start(3);
    eventually(PATIENCE, "the manifest to apply", || (cluster[1].apply(manifest).code == Some(0)).then_some(()));
    cluster.settle();
    cluster
}

fn place(record: &Value) -> (u64, u64) {
    (record["partition"].as_u64().unwrap(), record["offset"].as_u64().unwrap())
}

/// All that the topic holds. A record whose sending was tried again may be there twice.
fn places_in(node: &Node, topic: &str) -> Vec<(u64, u64)> {
    node.connect().records(topic).iter().map(|stored| (stored.partition.into(), stored.offset as u64)).collect()
}

/// Tails from `cursor` until `last` has come and nothing is left.
fn tail(node: &Node, mut cursor: Value, last: &str) -> Vec<Value> {
    let mut records = Vec::<Value>::new();
    eventually(PATIENCE, "the tail's last record", || {
        let page = get(node, &format!("topics/t/records?limit=4&wait_ms=1000&after={}", text(&cursor)));
        records.extend_from_slice(list(&page["records"]));
        cursor = page["newer"].clone();
        let is_idle = page["records"] == json!([]) && page["unread"] == json!([]);
        (is_idle && records.iter().any(|record| record["value"]["text"] == last)).then_some(())
    });
    records
}

#[test]
fn records_are_read_and_sent_through_nodes_that_lack_them_and_past_one_that_is_down() {
    let mut cluster = cluster_with("topics.t = { partitions = 3, replication = 1 }");
    let large = [&b"\xff"[..], &[b'x'; 3 << 20]].concat();
    cluster[1].connect().produce("t", 0, &[Message::new(&large).with_key([0, 255]), Message::new("small")]);
    let opened = page(&cluster[1], "t", "");
    let tailed = thread::scope(|scope| {
        let tail = scope.spawn(|| tail(&cluster[2], opened["newer"].clone(), "8"));
        for number in 0..9 {
            let draft = json!({"partition": number % 3, "value": number.to_string()});
            post(&cluster[1 + number / 3], "topics/t/records", draft);
        }
        tail.join().unwrap()
    });
    assert_eq!(BTreeSet::from_iter(values(&tailed)), ["0", "1", "2", "3", "4", "5", "6", "7", "8"].into());
    assert_eq!(BTreeSet::from_iter(tailed.iter().map(place)).len(), tailed.len());

    let (nodes, all) = (Vec::from_iter(cluster.running()), places_in(&cluster[1], "t"));
    let mut paged = history(&nodes, "t", 2);
    paged.sort_by_key(place);
    assert_eq!(Vec::from_iter(paged.iter().map(place)), all);
    assert_eq!((&paged[0]["key"]["base64"], &paged[0]["value"]["truncated"]), (&json!("AP8="), &json!(true)));
    let whole = json!({"base64": format!("/3h4{}eA==", "eHh4".repeat((1 << 20) - 1)), "bytes": large.len()});
    assert!(nodes.iter().all(|node| get(node, "topics/t/partitions/0/records/0")["value"] == whole));

    let holder = cluster.leader("t", 0);
    let placed = |index| cluster[holder].replicas("t", index as u32).unwrap().placed[0].0;
    let offline = BTreeSet::from_iter((0..3_u64).filter(|&index| placed(index) == holder));
    cluster[holder].kill();
    let survivor = holder % 3 + 1;
    let online = all.iter().filter(|(index, _)| !offline.contains(index)).count();
    let partial = eventually(PATIENCE, "the other partitions' records", || {
        let page = get(&cluster[survivor], "topics/t/records");
        let unread = BTreeSet::from_iter(list(&page["unread"]).iter().map(|it| it["partition"].as_u64().unwrap()));
        (unread == offline && list(&page["records"]).len() == online).then_some(page)
    });
    let detail = get(&cluster[survivor], "topics/t");
    assert_eq!(
        detail["partitions"][0],
        json!({"index": 0, "start": null, "stable": null, "end": null, "leader": null})
    );
    let whole = call(&cluster[survivor].url(), "GET /api/topics/t/partitions/0/records/0", &[], "");
    whole.refuses(503, "unavailable", "cannot read the partition");

    // The cursors of that page take up the missing partition where it was then.
    cluster[holder].restart();
    post(&cluster[survivor], "topics/t/records", json!({"partition": 0, "value": "back"}));
    let older = page(&cluster[survivor], "t", &format!("before={}", text(&partial["older"])));
    let newer = tail(&cluster[survivor], partial["newer"].clone(), "back");
    let mut seen =
        Vec::from_iter([list(&older["records"]), list(&partial["records"]), &newer].concat().iter().map(place));
    seen.sort_unstable();
    assert_eq!(seen, places_in(&cluster[survivor], "t"));
}

#[test]
fn any_node_finds_an_outcome_and_lists_the_groups() {
    let cluster = cluster_with(&format!(
        "{CLASSIFIER}topics.t = {{ partitions = 2, replication = 1 }}\ntopics.out = {{ partitions = 2, replication = 1 }}
         pipelines.p = {{ input = 't', output = 'out', model = 'tiny', format = 'text' }}"
    ));
    for node in 1..=3 {
        let receipt = post(&cluster[node], "pipelines/p/records", json!({"partition": 1, "value": "good"}));
        let verdict = outcome(&cluster[node % 3 + 1], "p", &receipt);
        let result: Value = serde_json::from_str(text(&verdict["record"]["value"]["text"])).unwrap();
        assert_eq!((&verdict["outcome"], &result["source"]["offset"]), (&json!("result"), &receipt["offset"]));
    }
    let (commit, end) = (commit_request("idle", &[(1, 1)]), places_in(&cluster[1], "t").len());
    eventually(PATIENCE, "a commit", || {
        cluster.running().any(|node| codes(Connection::open(node).call(8, &commit)) == [0]).then_some(())
    });

    let at = |partition, committed, end| json!({"topic": "t", "partition": partition, "committed": committed, "end": end, "lag": end - committed});
    let expected = json!([
        {"id": "fatwood.p", "state": "running", "pipeline": "p", "members": [], "lag": 0,
         "offsets": [at(0, 0_usize, 0_usize), at(1, end, end)]},
        {"id": "idle", "state": "empty", "pipeline": null, "members": [], "lag": end - 1, "offsets": [at(1, 1, end)]},
    ]);
    for node in cluster.running() {
        eventually(PATIENCE, "the groups", || (get(node, "groups")["groups"] == expected).then_some(()));
    }
    // Members go with their coordinator, so after an election another must join, and a new group spares it the wait.
    let mut names = (0..).map(|attempt| format!("live-{attempt}"));
    eventually(PATIENCE, "every node to list a member", || {
        let name = names.next()?;
        let join = join_request(&GroupId(connection::text(&name)));
        let joined =
            cluster.running().map(|node| Connection::open(node).call(3, &join)).find(|it| it.error_code == 0)?;
        let members = json!([{"id": joined.member_id.as_str(), "client_id": "test"}]);
        let is_listed =
            |group: &Value| group["id"] == name && group["state"] == "rebalancing" && group["members"] == members;
        cluster.running().all(|node| list(&get(node, "groups")["groups"]).iter().any(is_listed)).then_some(())
    });
}
