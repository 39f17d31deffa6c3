use std::io::Write;
use std::net::Ipv4Addr;

use axum::body::{Body, to_bytes};
use axum::http::HeaderMap;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::{FutureExt, StreamExt, stream};
use prost::Message;
use tonic::Code;

use super::*;

fn room(bytes: usize) -> Room {
    Room { ration: Ration::new(4 * bytes), address: Ipv4Addr::LOCALHOST.into() }
}

fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn gzipped(message: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message).unwrap();
    framed(1, &encoder.finish().unwrap())
}

fn inbox(body: Body, room: &Room) -> Inbox {
    let metadata = HeaderMap::from_iter([("grpc-encoding".parse().unwrap(), "gzip".parse().unwrap())]);
    Inbox::new(&metadata, body, room.clone(), Default::default()).unwrap()
}

#[tokio::test]
async fn messages_are_the_same_however_the_body_is_cut() {
    let messages = [&b"first"[..], &[], &[7; 3 * SMALL_BYTES_MAX], b"last"];
    let whole = [framed(0, messages[0]), framed(0, messages[1]), gzipped(messages[2]), gzipped(messages[3])].concat();
    let room = room(MESSAGE_BYTES_MAX);
    for size in 1..=whole.len() {
        let pieces = Vec::from_iter(whole.chunks(size).map(|piece| Ok::<_, Status>(piece.to_vec())));
        let mut inbox = inbox(Body::from_stream(stream::iter(pieces)), &room);
        for message in messages {
            assert!(inbox.has_more().await.unwrap());
            assert_eq!(inbox.next().await.unwrap().bytes, message);
        }
        assert!(!inbox.has_more().await.unwrap());
    }
    assert_eq!(room.ration.gauge().get(), 0);
}

#[tokio::test]
async fn what_is_cut_short_or_too_large_is_refused() {
    let cases = [
        (vec![], Code::InvalidArgument),
        (framed(0, b"cut")[..6].to_vec(), Code::InvalidArgument),
        (framed(0, b"twice").repeat(2), Code::InvalidArgument),
        (framed(1, b"no gzip"), Code::InvalidArgument),
        (framed(2, b"flag"), Code::InvalidArgument),
        (vec![0, 255, 255, 255, 255], Code::ResourceExhausted),
        (gzipped(&vec![0; MESSAGE_BYTES_MAX + 1]), Code::ResourceExhausted),
    ];
    for (body, code) in cases {
        let outcome = inbox(body.into(), &room(2 * MESSAGE_BYTES_MAX)).only(MESSAGE_BYTES_MAX).await;
        assert_eq!(outcome.err().map(|status| status.code()), Some(code));
    }
}

#[tokio::test]
async fn a_stalled_large_message_keeps_out_only_large_ones_until_it_is_dropped() {
    let (room, large) = (room(100_000), framed(0, &[0; 100_000]));
    let start = stream::iter([Ok::<_, Status>(large[..9].to_vec())]).chain(stream::pending());
    let mut stalled = inbox(Body::from_stream(start), &room);
    let mut waiting = Box::pin(stalled.next());
    assert!((&mut waiting).now_or_never().is_none());

    let refusal = inbox(large.clone().into(), &room).next().await.err().unwrap();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    assert_eq!(inbox(framed(0, b"small").into(), &room).next().await.unwrap().bytes, &b"small"[..]);
    drop(waiting);
    assert_eq!(inbox(large.into(), &room).next().await.unwrap().bytes.len(), 100_000);
}

#[tokio::test]
async fn messages_sent_at_once_stay_whole_and_none_follows_a_torn_one() {
    let room = room(1 << 20);
    let open = || Outbox::open(room.clone(), Default::default(), Ration::new(4).take(room.address, 1).unwrap());
    let [first, second] = [1, 2].map(|byte| Bytes::from(vec![byte; 5 * SMALL_BYTES_MAX]));
    let (outbox, reply) = open();
    let send = async {
        tokio::try_join!(outbox.send(first.clone()), outbox.send(second.clone())).unwrap();
        outbox.close(Status::ok(""));
    };
    let (body, ()) = tokio::join!(to_bytes(reply.at_once().into_body(), usize::MAX), send);
    assert_eq!(body.unwrap(), [framed(0, &first.encode_to_vec()), framed(0, &second.encode_to_vec())].concat());

    let (outbox, _unread) = open();
    assert!(outbox.send(first).now_or_never().is_none());
    assert_eq!(room.ration.gauge().get(), 0);
    assert_eq!(outbox.send(second).await.unwrap_err().code(), Code::Aborted);
}
