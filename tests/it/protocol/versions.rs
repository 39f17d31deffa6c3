//! ApiVersions, and every advertised version of the APIs that move records.

use bytes::Buf;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Decodable;

use super::batches::{batch, now_ms, offsets, records, timed, values};
use super::connection::{Connection, fetch_request, node_with_topic, produce_request, produced};
use crate::support::Node;

#[test]
fn every_version_of_api_versions_gives_the_table_in_the_docs() {
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let (min, max) = cells.get(3)?.split_once('–')?;
        Some((cells[2].parse().ok()?, min.parse().ok()?, max.parse().ok()?))
    };
    let documented: Vec<(i16, i16, i16)> = include_str!("../../../docs/kafka.md").lines().filter_map(row).collect();
    // Older librdkafka stops compressing unless Produce starts at version 0.
    assert_eq!((documented[0].0, documented[0].1), (0, 0));

    let node = Node::start();
    let mut connection = Connection::open(&node);
    for version in connection.versions::<ApiVersionsRequest>() {
        let response = connection.call(version, &ApiVersionsRequest::default());
        let table: Vec<_> =
            response.api_keys.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect();
        assert_eq!((response.error_code, &table), (0, &documented), "version {version}");
    }
}

#[test]
fn an_api_versions_request_from_the_future_gets_error_35_in_version_0() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    connection.send_frame(b"\0\x12\0\x63\0\0\0\x07\xff\xff whatever version 99 holds");

    let mut frame = connection.receive_frame();
    assert_eq!(frame.get_i32(), 7);
    let response = ApiVersionsResponse::decode(&mut frame, 0).unwrap();
    assert_eq!((response.error_code, frame.len()), (35, 0));
    let own = response.api_keys.iter().find(|api| api.api_key == 18).unwrap();
    assert_eq!(connection.call(own.max_version, &ApiVersionsRequest::default()).error_code, 0);
}

#[test]
fn produce_is_advertised_from_version_0_but_refused_below_3() {
    let (_node, mut connection) = node_with_topic(1);
    // acks, timeout, topic "t", partition 0, and no records.
    let body = b"\0\x01\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0\0\0\0\0";
    for (version, size) in [(0, 29), (1, 33), (2, 41)] {
        connection.send_frame(&[&[0, 0, 0, version, 0, 0, 0, 1, 0, 0][..], body].concat());
        let response = connection.receive_frame();
        assert_eq!((&response[19..21], response.len()), (&[0, 35][..], size), "version {version}");
    }
}

#[test]
fn records_go_in_and_come_out_in_every_version() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let id = connection.create("t", 2);
    let mut written = Vec::new();
    for version in connection.versions::<ProduceRequest>().filter(|&version| version >= 3) {
        let value = format!("version {version}");
        let mut request = produce_request("t", 1, batch(&[&value]));
        request.topic_data[0].topic_id = id;
        assert_eq!(produced(connection.call(version, &request)), Ok(written.len() as i64), "{value}");
        written.push(value);
    }

    let end = written.len() as i64;
    for version in connection.versions::<FetchRequest>() {
        let mut request = fetch_request("t", &[(1, 2)]);
        request.topics[0].topic_id = id;
        let topic = connection.call(version, &request).responses.remove(0);
        assert!(if version < 13 { topic.topic.as_str() == "t" } else { topic.topic_id == id });
        let read = &topic.partitions[0];
        assert_eq!(
            (read.partition_index, read.error_code, read.high_watermark, read.last_stable_offset),
            (1, 0, end, end)
        );
        assert_eq!(read.log_start_offset, if version < 5 { -1 } else { 0 });
        assert_eq!(values(&read.records), written[2..], "version {version}");
        assert_eq!(offsets(&read.records), Vec::from_iter(2..end));
    }
}

#[test]
fn offsets_are_listed_in_every_version() {
    let (_node, mut connection) = node_with_topic(1);
    let now = now_ms();
    connection.produce("t", 0, timed(&[(now, "a"), (now + 10, "b")])).unwrap();
    for version in connection.versions::<ListOffsetsRequest>() {
        assert_eq!(connection.offset_at(version, "t", -2), Ok((0, -1)));
        assert_eq!(connection.offset_at(version, "t", -1), Ok((2, -1)));
        assert_eq!(connection.offset_at(version, "t", now + 1), Ok((1, now + 10)));
        let since = |first, answer| if version >= first { Ok(answer) } else { Err(35) };
        assert_eq!(connection.offset_at(version, "t", -3), since(7, (1, now + 10)));
        assert_eq!(connection.offset_at(version, "t", -4), since(8, (0, -1)));
        assert_eq!(connection.offset_at(version, "t", -5), since(9, (-1, -1)));
        assert_eq!(connection.offset_at(version, "t", -6), Err(35));
        assert_eq!(connection.offset_at(version, "missing", -1), Err(3));
    }
}

#[test]
fn the_greatest_timestamp_is_found_wherever_it_is() {
    let (_node, mut connection) = node_with_topic(1);
    assert_eq!(connection.offset_at(7, "t", -3), Ok((-1, -1)));
    let (now, mut times) = (now_ms(), Vec::new());
    for batch in
        [[now, now], [now + 9, now + 3], [now + 1, now + 9], [now + 10, now], [now, now + 2], [1 << 61; 2], [now; 2]]
    {
        connection.produce("t", 0, timed(&batch.map(|time| (time, "a")))).unwrap();
        times.extend(batch);
        let greatest = *times.iter().max().unwrap();
        let offset = times.iter().position(|&time| time == greatest).unwrap() as i64;
        assert_eq!(connection.offset_at(7, "t", -3), Ok((offset, greatest)));
    }
}

#[test]
fn the_ends_of_epochs_are_found_in_every_version() {
    let (_node, mut connection) = node_with_topic(1);
    connection.produce("t", 0, batch(&["a", "b"])).unwrap();
    let epoch = records(&connection.read("t"))[0].partition_leader_epoch;
    for version in connection.versions::<OffsetForLeaderEpochRequest>() {
        let ends = [epoch - 1, epoch, epoch + 1, -1].map(|asked| connection.epoch_end(version, "t", epoch, asked));
        assert_eq!(ends, [(epoch - 1, 0), (epoch, 2), (-1, -1), (-1, -1)].map(Ok));
        assert_eq!(connection.epoch_end(version, "missing", -1, epoch), Err(3));
    }
}

#[test]
fn the_cluster_is_described_in_every_version() {
    let node = Node::start();
    let mut connection = Connection::open(&node);
    let cluster_id = connection.call(12, &MetadataRequest::default()).cluster_id;
    for version in connection.versions::<DescribeClusterRequest>() {
        let described = connection.call(version, &DescribeClusterRequest::default());
        let [broker] = &described.brokers[..] else { panic!("{described:?}") };
        assert_eq!((broker.broker_id, format!("{}:{}", broker.host, broker.port)), (BrokerId(1), node.kafka()));
        assert_eq!((described.controller_id, Some(described.cluster_id)), (BrokerId(1), cluster_id.clone()));
    }
    assert_eq!(connection.call(1, &DescribeClusterRequest::default().with_endpoint_type(2)).error_code, 115);
}

#[test]
fn producer_ids_are_new_in_every_version_and_after_a_crash() {
    let mut node = Node::start();
    let mut ids = Vec::new();
    for _start in 0..2 {
        let mut connection = Connection::open(&node);
        for version in connection.versions::<InitProducerIdRequest>() {
            let response = connection.call(version, &InitProducerIdRequest::default().with_transactional_id(None));
            assert_eq!((response.error_code, response.producer_epoch), (0, 0));
            assert!(response.producer_id.0 >= 0 && !ids.contains(&response.producer_id), "{response:?} after {ids:?}");
            ids.push(response.producer_id);
        }
        node.kill();
        node.restart();
    }
}
