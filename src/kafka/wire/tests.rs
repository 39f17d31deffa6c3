use bytes::Bytes;
use tokio::io::{AsyncWriteExt, BufReader};

use super::decode::MAX_ELEMENTS;
use super::*;

const CLASSIC: Version = Version { number: 0, flexible: false };
const FLEXIBLE: Version = Version { number: 1, flexible: true };

messages! {
    struct Sample {
        name: String,
        added: i16 [1..] = -1,
        rows: Vec<Vec<i8>>,
    }
}

fn encode(value: &impl Wire, version: Version) -> Frame {
    let mut output = Encoder::new(version);
    value.encode(&mut output);
    output.finish()
}

fn decode<T: Wire>(bytes: &[u8], version: Version) -> Result<T, DecodeError> {
    T::decode(&mut Decoder::new(Bytes::copy_from_slice(bytes), version))
}

#[test]
fn a_field_outside_its_versions_is_left_out_and_reads_as_its_default() {
    let sample = Sample { name: "a".into(), added: 5, rows: vec![vec![9]] };
    let classic = [0, 1, b'a', 0, 0, 0, 1, 0, 0, 0, 1, 9];
    assert_eq!(encode(&sample, CLASSIC).to_bytes(), classic[..]);
    assert_eq!(encode(&sample, FLEXIBLE).to_bytes(), [2, b'a', 0, 5, 2, 2, 9, 0][..]);
    assert_eq!(decode(&classic, CLASSIC), Ok(Sample { added: -1, ..sample }));
}

#[test]
fn unknown_tagged_fields_are_skipped() {
    let two_samples =
        [3, /* first */ 1, 0, 1, 1, /* its tags */ 1, 7, 2, 0xaa, 0xbb, /* second */ 1, 0, 2, 1, 0];
    let samples: Vec<Sample> = decode(&two_samples, FLEXIBLE).unwrap();
    assert_eq!(samples.iter().map(|sample| sample.added).collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn lengths_that_the_frame_cannot_back_are_refused() {
    let truncated = |needed| DecodeError::Truncated { needed, remaining: 1 };
    assert_eq!(decode::<Vec<i8>>(&[0x7f, 0xff, 0xff, 0xff, 0], CLASSIC), Err(truncated(0x7fff_ffff)));
    assert_eq!(decode::<Bytes>(&[0xff, 0xff, 0xff, 0xff, 0x0f, 0], FLEXIBLE), Err(truncated(0xffff_fffe)));
    assert_eq!(decode::<Bytes>(&[0xff, 0xff, 0xff, 0xff, 0x1f, 0], FLEXIBLE), Err(DecodeError::LongVarint));
    assert_eq!(decode::<String>(&[0xff, 0xfe], CLASSIC), Err(DecodeError::NegativeLength(-2)));
    assert_eq!(decode::<String>(&[0xff, 0xff], CLASSIC), Err(DecodeError::Null));
    assert_eq!(decode::<String>(&[2, 0xff], FLEXIBLE), Err(DecodeError::NotUtf8));
}

#[test]
fn the_element_limit_counts_all_depths_together() {
    let rows = |last: usize| encode(&vec![vec![0_i8; MAX_ELEMENTS / 2], vec![0; last]], FLEXIBLE).to_bytes();
    assert!(decode::<Vec<Vec<i8>>>(&rows(MAX_ELEMENTS / 2 - 2), FLEXIBLE).is_ok());
    assert_eq!(decode::<Vec<Vec<i8>>>(&rows(MAX_ELEMENTS / 2 - 1), FLEXIBLE), Err(DecodeError::TooManyElements));
}

#[test]
fn an_overlong_string_is_cut_between_characters() {
    let frame = encode(&"é".repeat(20_000), CLASSIC);
    assert_eq!(decode(&frame.to_bytes(), CLASSIC), Ok("é".repeat(16_383)));
}

#[test]
fn records_are_not_copied_in_either_direction() {
    let batch = Bytes::from(vec![7; 10_000]);
    let frame = encode(&Records::from_iter([batch.clone()]), CLASSIC);
    assert!(frame.chunks().iter().any(|chunk| chunk.as_ptr() == batch.as_ptr()));

    let received = frame.to_bytes();
    let records = Records::decode(&mut Decoder::new(received.clone(), CLASSIC)).unwrap().into_bytes();
    assert_eq!((records.as_ptr(), records.len()), (received[4..].as_ptr(), batch.len()));
}

#[tokio::test]
async fn frames_of_many_chunks_cross_a_narrow_pipe_intact() {
    let records: Records = (0..100).map(|byte| Bytes::from(vec![byte; 100 * usize::from(byte)])).collect();
    let frame = encode(&records, FLEXIBLE);
    let (mut near, far) = tokio::io::duplex(1000);
    let send = async {
        frame.write_to(&mut near).await.unwrap();
        frame.write_to(&mut near).await.unwrap();
        near.shutdown().await.unwrap();
    };
    let receive = async {
        let (mut far, mut received) = (BufReader::new(far), Vec::new());
        while let Some(incoming) = IncomingFrame::begin(&mut far).await.unwrap() {
            received.push(incoming.finish(&mut far).await.unwrap());
        }
        received
    };
    assert_eq!(tokio::join!(send, receive).1, [frame.to_bytes(), frame.to_bytes()]);
}
