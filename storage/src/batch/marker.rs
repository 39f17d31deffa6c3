//! The control batch that ends a producer's transaction in one partition.

use serde::{Deserialize, Serialize};

use super::{Batch, BatchBuilder, ProducerStamp, layout};

/// A marker's value is a version and a coordinator's epoch, which only Kafka's own brokers read.
const VALUE: [u8; 6] = [0; 6];

/// This is a stored form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Abort = 0,
    Commit = 1,
}

impl Verdict {
    /// A version, and the kind of control record.
    fn key(self) -> [u8; 4] {
        [0, 0, 0, self as u8]
    }
}

impl Batch {
    pub fn marker(producer: i64, epoch: i16, verdict: Verdict, timestamp: i64) -> Batch {
        let mut builder = BatchBuilder::new();
        builder.producer(ProducerStamp { id: producer, epoch, base_sequence: -1 });
        builder.push(timestamp, Some(&verdict.key()), Some(&VALUE), &[]);
        builder.finish_with(layout::TRANSACTIONAL | layout::CONTROL)
    }

    /// `None` unless this is a marker.
    pub fn verdict(&self) -> Option<Verdict> {
        let key = self.is_control().then(|| self.records().next())??.ok()?.key?;
        [Verdict::Abort, Verdict::Commit].into_iter().find(|verdict| *key == verdict.key())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_a_control_batch_with_kafkas_key() {
        for (verdict, key) in [(Verdict::Abort, b"\0\0\0\0"), (Verdict::Commit, b"\0\0\0\x01")] {
            let marker = Batch::marker(7, 2, verdict, 1000);
            assert!(marker.is_intact() && marker.is_control() && marker.is_transactional());
            assert_eq!(marker.records().next().unwrap().unwrap().key.unwrap(), &key[..]);
            assert_eq!((marker.verdict(), marker.bytes().len()), (Some(verdict), 78));

            let mut lookalike = BatchBuilder::new();
            lookalike.push(1000, Some(key), Some(&VALUE), &[]);
            assert_eq!(lookalike.finish_transactional().verdict(), None);
        }
    }
}
