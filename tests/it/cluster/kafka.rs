//! What Kafka clients are told by the nodes of a cluster, and the commands that follow its leaders.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;

use crate::protocol::batches::batch;
use crate::protocol::connection::*;
use crate::protocol::topics::asking_for;
use crate::support::command::Process;
use crate::support::{Cluster, Message, Node, PATIENCE, eventually, fatwood};

const LEADER_NOT_AVAILABLE: i16 = 5;
const NOT_LEADER: i16 = 6;

/// The nodes that `node` names, with their addresses, and what it says of the topic.
fn metadata(node: &Node, topic: &str) -> (Vec<(u64, String)>, MetadataResponseTopic) {
    let mut response = Connection::open(node).call(12, &asking_for(&[topic]).with_allow_auto_topic_creation(false));
    let brokers = response.brokers.iter().map(|it| (it.node_id.0 as u64, format!("{}:{}", it.host, it.port)));
    (brokers.collect(), response.topics.remove(0))
}

fn ids(brokers: &[BrokerId]) -> Vec<u64> {
    let mut ids = Vec::from_iter(brokers.iter().map(|broker| broker.0 as u64));
    ids.sort();
    ids
}

#[test]
fn every_node_names_the_others_and_sends_clients_to_the_leader() {
    let cluster = Cluster::start(3);
    let topics = [1, 3, 4].map(|factor| new_topic("t", 1).with_replication_factor(factor));
    for topic in topics {
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_validate_only(true);
        let checked = eventually(PATIENCE, "a dry run", || {
            Some(Connection::open(&cluster[2]).call(7, &request).topics.remove(0)).filter(|it| it.error_code == 0)
        });
        assert_eq!(checked.replication_factor, 3);
    }
    cluster[2].connect().produce("t", 0, &[Message::new("first")]);
    assert_ne!(metadata(&cluster[3], "t").1.error_code, 3);

    let everyone = Vec::from_iter(cluster.nodes.iter().map(|(&id, node)| (id, node.kafka())));
    for node in cluster.running() {
        eventually(PATIENCE, "the node to describe the whole cluster", || {
            let (brokers, topic) = metadata(node, "t");
            let partition = topic.partitions.first()?;
            let described = Connection::open(node).call(1, &DescribeClusterRequest::default());
            let replicas = [&partition.replica_nodes, &partition.isr_nodes].map(|nodes| ids(nodes));
            (brokers == everyone
                && replicas == [[1, 2, 3]; 2]
                && partition.leader_id.0 as u64 == cluster.leader("t", 0)
                && described.brokers.len() == 3
                && Some(described.controller_id.0 as u64) == node.replication().metadata.leader.map(|it| it.0))
            .then_some(())
        });
    }

    eventually(PATIENCE, "a follower to point to the leader", || {
        let leader = cluster.leader("t", 0);
        let (follower, mut fetch) = (&cluster[leader % 3 + 1], fetch_request("t", &[(0, 0)]));
        let (mut connection, topic) = (Connection::open(follower), metadata(follower, "t").1);
        let hint = (NOT_LEADER, leader as i32, topic.partitions.first()?.leader_epoch, cluster[leader].kafka());

        let produced = connection.call(BY_NAME, &produce_request("t", 0, batch(&["misdirected"])));
        let (told, at) = (&produced.responses[0].partition_responses[0], produced.node_endpoints.first()?);
        let named = &told.current_leader;
        let by_produce = (told.error_code, named.leader_id.0, named.leader_epoch, format!("{}:{}", at.host, at.port));

        fetch.topics[0].topic_id = topic.topic_id;
        let fetched = connection.call(16, &fetch);
        let (told, at) = (&fetched.responses[0].partitions[0], fetched.node_endpoints.first()?);
        let named = &told.current_leader;
        let by_fetch = (told.error_code, named.leader_id.0, named.leader_epoch, format!("{}:{}", at.host, at.port));
        (by_produce == hint && by_fetch == hint && connection.offset_at(6, "t", -2) == Err(NOT_LEADER)).then_some(())
    });
}

#[test]
fn a_new_leader_knows_where_the_old_epoch_ended_and_a_lone_one_gives_no_final_answer() {
    let mut cluster = Cluster::start(3);
    let mut records = cluster[1].connect();
    records.produce("t", 0, &[Message::new("a"), Message::new("b")]);
    cluster.settle();
    let first = cluster.leader("t", 0);
    cluster[first].kill();
    let epoch = records.batches("t")[0].1.leader_epoch();
    assert_eq!(records.produce("t", 0, &[Message::new("c")]), 2);

    let leader = eventually(PATIENCE, "the leader to say where the epoch ended", || {
        let leader = cluster.leader("t", 0);
        let mut connection = Connection::open(&cluster[leader]);
        assert_eq!(connection.epoch_end(4, "t", -1, epoch).ok()?, (epoch, 2));
        let believing = [epoch, i32::MAX].map(|believed| connection.epoch_end(4, "t", believed, epoch));
        (believing == [Err(74), Err(75)]).then_some(leader)
    });

    let [mut parked, mut listing, mut ending, mut overshooting] = [0; 4].map(|_| Connection::open(&cluster[leader]));
    let waiting = parked.send(BY_NAME, &fetch_request("t", &[(0, 3)]).with_min_bytes(1).with_max_wait_ms(i32::MAX));
    cluster[6 - first - leader].kill();
    // It takes the node a moment to notice that it is alone, and these come sooner.
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(listing.offset_at(6, "t", -1), Err(NOT_LEADER)));
        scope.spawn(|| assert_eq!(ending.epoch_end(4, "t", -1, epoch), Err(NOT_LEADER)));
        assert_eq!(overshooting.fetch(&fetch_request("t", &[(0, 4)]))[0].error_code, NOT_LEADER);
    });
    assert_eq!(parked.receive(waiting).responses[0].partitions[0].error_code, NOT_LEADER);

    let alone = [(leader, cluster[leader].kafka())];
    let partition = eventually(PATIENCE, "the node to name only itself", || {
        let (brokers, mut topic) = metadata(&cluster[leader], "t");
        Some(topic.partitions.remove(0)).filter(|partition| brokers == alone && partition.leader_id.0 == -1)
    });
    assert_eq!((partition.error_code, partition.offline_replicas.len()), (LEADER_NOT_AVAILABLE, 2));
    assert_eq!(metadata(&cluster[leader], "made-elsewhere").1.error_code, LEADER_NOT_AVAILABLE);
}

#[test]
fn produce_and_consume_go_on_when_the_node_that_they_were_given_dies() {
    let mut cluster = Cluster::start(3);
    eventually(PATIENCE, "the topic", || (cluster[1].apply("topics.t.partitions = 3").code == Some(0)).then_some(()));
    cluster.settle();
    let victim = cluster.leader("t", 0);
    let spawn = |args: &[&str]| {
        let mut command = fatwood();
        command.env("FATWOOD_URL", cluster[victim].url()).args(args);
        Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    };
    let (mut producer, mut consumer) = (spawn(&["produce", "t", "--key-separator", ":"]), spawn(&["consume", "t"]));
    let mut input = producer.child.stdin.take().unwrap();
    let mut output = BufReader::new(consumer.child.stdout.take().unwrap()).lines();
    let mut next = || output.next().expect("the consumer has ended").unwrap().parse::<usize>().unwrap();

    let mut read = Vec::new();
    for number in 0..2000 {
        writeln!(input, "{}:{number}", number % 10).unwrap();
        if number == 1000 {
            // By now both commands have been told of the other nodes.
            read.push(next());
            cluster[victim].kill();
        }
    }
    drop(input);
    assert!(producer.wait().success());
    assert_eq!(cluster.any().connect().count("t"), 2000);
    read.extend((1..2000).map(|_| next()));

    let mut sent = Vec::from_iter(0..2000);
    [&mut sent, &mut read].into_iter().for_each(|numbers| numbers.sort_by_key(|number| number % 10));
    assert_eq!(read, sent);
}
