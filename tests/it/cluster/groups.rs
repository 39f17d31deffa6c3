//! Consumer groups while their coordinator moves.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kafka_protocol::messages::*;

use crate::clients::{Client, Event, ends};
use crate::protocol::connection::*;
use crate::protocol::groups::{codes, commit_request, join_request};
use crate::protocol::topics::asking_for;
use crate::support::python::{Dialogue, script};
use crate::support::{Cluster, Message, Node, PATIENCE, eventually, models};

const OFFSETS: &str = "__consumer_offsets";
const NOT_COORDINATOR: i16 = 16;

fn cluster_with(manifest: &str) -> Cluster {
    let cluster = Cluster::start(3);
    eventually(PATIENCE, "the manifest to apply", || (cluster[1].apply(manifest).code == Some(0)).then_some(()));
    cluster.settle();
    cluster
}

/// Waits until FindCoordinator names a node that runs.
fn coordinator(cluster: &Cluster) -> u64 {
    eventually(PATIENCE, "a coordinator", || {
        let found = Connection::open(cluster.any()).call(3, &FindCoordinatorRequest::default().with_key(text("g")));
        let node =
            cluster.nodes.get(&(found.node_id.0 as u64)).filter(|it| found.error_code == 0 && it.is_running())?;
        assert_eq!(format!("{}:{}", found.host, found.port), node.kafka());
        Some(found.node_id.0 as u64)
    })
}

/// Tries `request` at whichever node coordinates, until it gives a value.
#[track_caller]
fn at_coordinator<T>(cluster: &Cluster, mut request: impl FnMut(&mut Connection) -> Option<T>) -> T {
    eventually(PATIENCE, "the coordinator's answer", || request(&mut Connection::open(&cluster[coordinator(cluster)])))
}

fn commit(cluster: &Cluster, request: &OffsetCommitRequest) {
    at_coordinator(cluster, |connection| {
        codes(connection.call(8, request)).iter().all(|&code| code == 0).then_some(())
    });
}

/// The group's offsets by partition, or the error code.
fn committed(connection: &mut Connection, group: &str) -> Result<Vec<i64>, i16> {
    let response =
        connection.call(7, &OffsetFetchRequest::default().with_group_id(GroupId(text(group))).with_topics(None));
    let offsets = response.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.committed_offset);
    if response.error_code == 0 { Ok(offsets.collect()) } else { Err(response.error_code) }
}

#[test]
fn offsets_outlive_their_coordinator_and_classic_members_do_not() {
    let mut cluster = cluster_with("topics.t.partitions = 2");
    let join = join_request(&GroupId(text("g")));
    commit(&cluster, &commit_request("g", &[(0, 7), (1, 9)]));
    let member = at_coordinator(&cluster, |connection| Some(connection.call(3, &join)).filter(|it| it.error_code == 0));
    eventually(PATIENCE, "another node to refuse the group", || {
        let mut other = Connection::open(&cluster[coordinator(&cluster) % 3 + 1]);
        let refusals = (committed(&mut other, "g"), codes(other.call(8, &commit_request("h", &[(0, 1)]))));
        (refusals == (Err(NOT_COORDINATOR), vec![NOT_COORDINATOR])).then_some(())
    });

    cluster.settle();
    let first = coordinator(&cluster);
    cluster[first].kill();
    assert_eq!(at_coordinator(&cluster, |connection| committed(connection, "g").ok()), [7, 9]);
    at_coordinator(&cluster, |connection| (connection.call(3, &join).error_code == 0).then_some(()));
    let late = commit_request("g", &[(0, 1)]).with_member_id(member.member_id);
    let late = late.with_generation_id_or_member_epoch(member.generation_id);
    at_coordinator(&cluster, |connection| {
        let [code] = codes(connection.call(8, &late))[..] else { panic!("one partition was named") };
        assert_ne!(code, 0, "a member of the last coordinator has committed");
        (code == 25).then_some(())
    });

    // The second join waits for the first member, which never joins again. If an election came between, it need not.
    let second = coordinator(&cluster);
    let [mut joining, mut reading] = [0; 2].map(|_| Connection::open(&cluster[second]));
    let parked = joining.send(3, &join);
    cluster[6 - first - second].kill();
    assert_eq!(committed(&mut reading, "g"), Err(NOT_COORDINATOR));
    assert!(matches!(joining.receive(parked).error_code, NOT_COORDINATOR | 0));
}

#[test]
fn members_of_the_consumer_protocol_keep_their_partitions_through_a_failover() {
    let mut cluster = cluster_with("topics.t.partitions = 4");
    coordinator(&cluster);
    let members = Dialogue::<String>::start(script("groups.py").args([&cluster.bootstrap(), "failing_over"]));
    assert_eq!(members.receive(), "ready");
    cluster.settle();
    let victim = coordinator(&cluster);
    cluster[victim].kill();
    members.finish();
    assert_eq!(at_coordinator(&cluster, |connection| committed(connection, "readers").ok()), [3; 4]);
    eventually(PATIENCE, "exactly one node to list the group", || {
        let listed = cluster.running().map(|node| Connection::open(node).call(5, &ListGroupsRequest::default()));
        let mut listed = Vec::from_iter(listed.map(|it| (it.error_code, it.groups.len())));
        listed.sort();
        (listed == [(0, 0), (0, 1)]).then_some(())
    });
}

#[test]
fn every_replica_of_the_offsets_is_trimmed_and_a_quiet_group_keeps_its_own() {
    let mut cluster = cluster_with("topics.t.partitions = 1");
    commit(&cluster, &commit_request("quiet", &[(0, 5)]));
    let id = Connection::open(&cluster[coordinator(&cluster)]).call(12, &asking_for(&[OFFSETS]));
    let id = id.topics[0].topic_id.simple().to_string();
    let first_segment = |node: &Node| {
        let entries = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let is_offsets = |path: &PathBuf| path.to_str().unwrap().replace('-', "").contains(&id);
        let folder = entries(node.data_folder().join("partitions")).find(is_offsets)?;
        entries(folder).filter(|file| file.extension().is_some_and(|it| it == "log")).min()
    };
    let segments = Vec::from_iter(cluster.running().map(|node| eventually(PATIENCE, "a log", || first_segment(node))));

    let mut last = 0;
    eventually(PATIENCE, "every node to delete its first segment", || {
        for _ in 0..50 {
            last += 1;
            let mut request = commit_request(&"busy".repeat(256), &[(0, last)]);
            request.topics[0].partitions[0].committed_metadata = Some(text(&"m".repeat(4096)));
            commit(&cluster, &request);
        }
        segments.iter().all(|segment| !segment.exists()).then_some(())
    });

    cluster.nodes.values_mut().for_each(Node::kill);
    std::thread::scope(|scope| cluster.nodes.values_mut().for_each(|node| drop(scope.spawn(|| node.restart()))));
    assert_eq!(at_coordinator(&cluster, |connection| committed(connection, "quiet").ok()), [5]);
    assert_eq!(at_coordinator(&cluster, |connection| committed(connection, &"busy".repeat(256)).ok()), [last]);
}

#[test]
fn a_pipelines_group_shows_inputs_that_are_on_other_nodes() {
    let cluster = cluster_with(&format!(
        r#"
        topics.reviews = {{ partitions = 3, replication = 1 }}
        models.sentiment.source = "{}"
        pipelines.mood = {{ input = "reviews", output = "labels", model = "sentiment", format = "text" }}
        "#,
        models::SENTIMENT
    ));
    let mut records = cluster[1].connect();
    for partition in 0..3 {
        records.produce("reviews", partition, &vec![Message::new("Lovely."); partition as usize + 1]);
    }
    at_coordinator(&cluster, |connection| (committed(connection, "fatwood.mood") == Ok(vec![1, 2, 3])).then_some(()));
}

/// A member may read a record twice, since a commit can fail. The log must hold each once, and in order.
fn a_producer_and_a_group_carry_on_without_their_leader_and_coordinator(client: Client) {
    let mut cluster = cluster_with("topics.orders.partitions = 3");
    coordinator(&cluster);
    cluster.settle();
    let member = client.talk(&cluster.bootstrap(), &["consume", "orders", "billing"]);
    let producer = client.talk(&cluster.bootstrap(), &["stream", "orders"]);
    let mut read = BTreeSet::new();
    let mut read_up_to = |ends: Vec<i64>| {
        let wanted = BTreeSet::from_iter((0..).zip(ends).flat_map(|(index, end)| (0..end).map(move |it| (index, it))));
        while !read.is_superset(&wanted) {
            if let Event::Consumed { partition, offset, .. } = member.receive() {
                read.insert((partition, offset));
            }
        }
    };
    let grown = |cluster: &Cluster| {
        let before = ends(cluster.any(), "orders");
        eventually(PATIENCE, "every partition to grow", || {
            Some(ends(cluster.any(), "orders")).filter(|now| now.iter().zip(&before).all(|(now, before)| now > before))
        })
    };
    read_up_to(grown(&cluster));

    // Each node leads one of the partitions, unless there has just been an election.
    let victim = coordinator(&cluster);
    cluster[victim].kill();
    read_up_to(grown(&cluster));
    let [Event::Sent(sent)] = producer.finish()[..] else { panic!("the producer did not count its records") };
    let ends = ends(cluster.any(), "orders");
    read_up_to(ends.clone());
    at_coordinator(&cluster, |connection| (committed(connection, "billing").as_ref() == Ok(&ends)).then_some(()));

    let stored = cluster.any().connect().records("orders");
    let mut stored = Vec::from_iter(stored.iter().map(|it| (it.partition, it.text().trim().parse::<usize>().unwrap())));
    assert!(stored.is_sorted(), "records have changed places");
    stored.sort_by_key(|&(_, number)| number);
    assert_eq!(Vec::from_iter(stored.into_iter().map(|(_, number)| number)), Vec::from_iter(0..sent));
    member.finish();
}

#[test]
fn confluent_kafka_carries_on_through_a_failover() {
    a_producer_and_a_group_carry_on_without_their_leader_and_coordinator(Client("confluent_kafka"));
}

#[test]
fn kafka_python_carries_on_through_a_failover() {
    a_producer_and_a_group_carry_on_without_their_leader_and_coordinator(Client("kafka_python"));
}

#[test]
fn kcat_carries_on_through_a_failover() {
    a_producer_and_a_group_carry_on_without_their_leader_and_coordinator(Client("kcat"));
}
