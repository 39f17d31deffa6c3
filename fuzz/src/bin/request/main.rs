//! Fuzzes Kafka requests, and the SCRAM and consumer messages that they carry. Every parser gets every input.

#![cfg_attr(fuzzing, no_main)]

mod broker;

use std::fmt::Debug;

use broker::{auth, cluster, embedded, kafka, scram};
use bytes::Bytes;
use cluster::catalog::{Catalog, Topic};
use fatwood_fuzz::measured;
use kafka::broker::call::Call;
use kafka::messages::{Api, Request, Visitor};
use kafka::wire::RequestHeader;

fatwood_fuzz::target!(check, seeds);

/// What parsing may allocate. One byte can be an empty string, of 24 bytes in a vector that grows by doubling.
const ALLOCATED_BYTES_BASE: usize = 1024;
const ALLOCATED_BYTES_PER_BYTE: usize = 128;

fn check(input: &[u8]) -> bool {
    check_request(input) | check_scram(input) | check_embedded(input)
}

fn frugally<T>(input_bytes: usize, parse: impl FnOnce() -> T) -> T {
    let (parsed, allocated) = measured(parse);
    assert!(allocated <= ALLOCATED_BYTES_BASE + ALLOCATED_BYTES_PER_BYTE * input_bytes, "allocated {allocated} bytes");
    parsed
}

fn check_request(input: &[u8]) -> bool {
    let frame = Bytes::copy_from_slice(input);
    let Ok(call) = frugally(input.len(), || Call::parse(frame)) else { return false };
    // ApiVersions is answered in a version that is not supported, but its body is not read.
    call.api.versions().contains(&call.version) && call.api.visit(RoundTrip { call, frame_bytes: input.len() })
}

struct RoundTrip {
    call: Call,
    frame_bytes: usize,
}

impl Visitor for RoundTrip {
    type Output = bool;

    fn visit<R: Request + PartialEq + Debug>(mut self) -> bool {
        let Ok(request) = frugally(self.frame_bytes, || self.call.decode::<R>()) else { return false };
        let frame = encode(&request, self.call.version, &self.call.client_id);
        assert!(frame.len() <= self.frame_bytes, "it grows to {} bytes", frame.len());

        let decode = |frame| Call::parse(frame).and_then(|mut call| call.decode::<R>());
        let again = decode(frame.clone()).expect("what was encoded decodes");
        if again != request {
            // A quota may be NaN, which equals nothing.
            assert_eq!(format!("{again:?}"), format!("{request:?}"));
        }
        assert!(decode(frame.slice(..frame.len() - 1)).is_err(), "its last byte is not read");
        true
    }
}

fn encode<R: Request>(request: &R, version: i16, client_id: &str) -> Bytes {
    let client_id = Some(client_id.to_owned());
    let header = RequestHeader { api_key: R::API.key(), api_version: version, correlation_id: 7, client_id };
    let mut output = header.begin(R::API.version(version));
    request.encode(&mut output);
    output.finish().to_bytes()
}

/// What is signed must be what was sent.
fn check_scram(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let first = frugally(input.len(), || scram::ClientFirst::parse(text)).inspect(|first| {
        assert_eq!([first.header, first.bare].concat(), text);
        let name = first.name.replace('=', "=3D").replace(',', "=2C");
        assert!(first.bare.starts_with(&format!("n={name},r={}", first.nonce)));
        assert!(!name.is_empty() && !first.nonce.is_empty());
    });
    let last = frugally(input.len(), || scram::ClientFinal::parse(text)).inspect(|last| {
        assert!(text.strip_prefix(last.without_proof).is_some_and(|proof| proof.starts_with(",p=")));
        assert!(last.without_proof.contains(&format!(",r={}", last.nonce)) && !last.nonce.is_empty());
    });
    first.is_ok() || last.is_ok()
}

fn check_embedded(input: &[u8]) -> bool {
    let catalog = Catalog { topics: [("t".to_owned(), Topic)].into() };
    let topics = frugally(input.len(), || embedded::subscribed_topics(input));
    let partitions = frugally(input.len(), || embedded::assigned_partitions(input, &catalog));
    // Many a request starts like an empty list, and must not pass as a seed for that.
    topics.is_some_and(|topics| topics.contains("t")) || partitions.is_some_and(|partitions| !partitions.is_empty())
}

fn seeds() -> Vec<Vec<u8>> {
    let carried: [&[u8]; 4] = [
        b"n,a=a=2Cb=3D,n=a=2Cb=3D,r=nonce,tokenauth=false",
        b"c=biws,r=nonce,x=y,p=cHJvb2Y=",
        b"\0\0\0\0\0\x02\0\x01t\0\x01u",
        b"\0\0\0\0\0\x01\0\x01t\0\0\0\x02\0\0\0\0\0\0\0\x01",
    ];
    let requests = Api::ALL.iter().flat_map(|&api| api.versions().map(move |version| api.visit(Blank(version))));
    requests.chain(carried.map(Vec::from)).collect()
}

/// A request of this version, with every field at its default.
struct Blank(i16);

impl Visitor for Blank {
    type Output = Vec<u8>;

    fn visit<R: Request + Default>(self) -> Vec<u8> {
        encode(&R::default(), self.0, "client").into()
    }
}
