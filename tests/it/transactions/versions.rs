//! Every advertised version of what a transactional producer sends.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::brokers::{READ_COMMITTED, aborted};
use super::*;
use crate::protocol::connection::*;
use crate::support::{PATIENCE, eventually};

/// Calls in the advertised version that is nearest to `wanted`, until the last transaction is out of the way.
fn call<R: Request>(connection: &mut Connection, wanted: i16, request: &R, code: fn(&R::Response) -> i16) -> i16 {
    let versions = connection.versions::<R>();
    let version = wanted.clamp(*versions.start(), *versions.end());
    eventually(PATIENCE, "an answer", || Some(code(&connection.call(version, request))).filter(|&it| it != CONCURRENT))
}

#[test]
fn a_transaction_commits_and_its_producer_is_fenced_in_every_version() {
    let (node, brokers, _) = node_with_producers(1, ["the first, which waits for a coordinator"]);
    let kafka = &mut Connection::open(&node);
    let newest = *kafka.versions::<InitProducerIdRequest>().end();
    let others = [
        kafka.versions::<AddPartitionsToTxnRequest>(),
        kafka.versions::<AddOffsetsToTxnRequest>(),
        kafka.versions::<TxnOffsetCommitRequest>(),
        kafka.versions::<EndTxnRequest>(),
    ];
    assert!(others.iter().all(|versions| *versions.end() <= newest), "{others:?}");
    for version in 0..=newest {
        let (id, offset) = (format!("version {version}"), i64::from(version));
        let mut producer = Producer::unstarted(&node.kafka(), &id);
        assert_eq!((producer.adopt(kafka.call(version, &producer.initing())), producer.epoch), (0, 0));
        let (adding, adding_offsets) = (producer.adding(&[("t", 0)]), producer.adding_offsets("g"));
        let (staging, ending) = (producer.staging("g", "t", offset), producer.ending(true));
        let mut transact = |between: &mut dyn FnMut()| {
            let opened = [
                call(kafka, version, &adding, |it| added(it)[0]),
                call(kafka, version, &adding_offsets, |it| it.error_code),
                call(kafka, version, &staging, staged),
            ];
            between();
            (opened, call(kafka, version, &ending, |it| it.error_code))
        };
        assert_eq!(transact(&mut || _ = producer.produce("t", 0, &[&id]).unwrap()), ([0; 3], 0), "{id}");
        assert_eq!(brokers.read_settled("t", 0).last(), Some(&id));
        assert_eq!(brokers.position("g", "t", true), Ok(offset));

        Producer::start(&node.kafka(), &id);
        let fenced = if version < 2 { STALE_EPOCH } else { FENCED };
        assert_eq!(transact(&mut || ()), ([fenced, fenced, STALE_EPOCH], fenced), "{id}");
        if version >= 3 {
            let fenced = if version < 4 { STALE_EPOCH } else { FENCED };
            assert_eq!(kafka.call(version, &producer.initing()).error_code, fenced, "{id}");
        }
    }
}

#[test]
fn the_coordinator_is_found_and_records_go_in_and_come_out_in_every_version() {
    let node = Node::start();
    let mut kafka = Connection::open(&node);
    let topic_id = kafka.create("t", 1);
    for version in kafka.versions::<FindCoordinatorRequest>().filter(|&version| version >= 1) {
        let request = FindCoordinatorRequest::default().with_key_type(1);
        let (error, host, port) = if version < 4 {
            let found = kafka.call(version, &request.with_key(text("p")));
            (found.error_code, found.host, found.port)
        } else {
            let found = kafka.call(version, &request.with_coordinator_keys(vec![text("p")])).coordinators.remove(0);
            (found.error_code, found.host, found.port)
        };
        assert_eq!((error, format!("{host}:{port}")), (0, node.kafka()));
    }

    let (mut producer, mut expected) = (Producer::start(&node.kafka(), "p"), Vec::new());
    for version in kafka.versions::<ProduceRequest>().filter(|&version| version >= 3) {
        assert_eq!(producer.add("t", 0), 0);
        let mut request = producer.producing("t", 0, &["lost"]);
        request.topic_data[0].topic_id = topic_id;
        let first = 2 * expected.len() as i64;
        assert_eq!(produced(kafka.call(version, &request)), Ok(first), "version {version}");
        assert_eq!(producer.produce("t", 0, &["lost"]), Ok(first), "a retry");
        producer.abort();
        expected.push((producer.id, first));
    }
    let end = producer.send("t", 0, &["open"]);
    for version in kafka.versions::<FetchRequest>() {
        let mut request = fetch_request("t", &[(0, 0)]).with_isolation_level(READ_COMMITTED);
        request.topics[0].topic_id = topic_id;
        let fetched = kafka.call(version, &request).responses.remove(0).partitions.remove(0);
        assert_eq!((fetched.last_stable_offset, fetched.high_watermark), (end, end + 1), "version {version}");
        assert_eq!(aborted(&fetched), expected, "version {version}");
    }
}
