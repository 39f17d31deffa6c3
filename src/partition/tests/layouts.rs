//! Folders written by past releases hold exactly these bytes.

use fatwood_storage::batch::{ProducerStamp, Verdict};
use uuid::Uuid;

use super::*;
use crate::cluster::catalog::{PartitionId, PipelineId, TopicId};
use crate::cluster::{Proposal, StateMachine};
use crate::partition::fixture::stamped_batch;
use crate::partition::replica::Replica;
use crate::partition::sequencer::Sequenced;
use crate::partition::state::{Command, Milestone, Rewind};
use crate::partition::{
    Bookmark, Closing, Epoch, Incarnation, OffsetSet, Origin, Serial, Settled, Source, TransactionId,
};

/// In hex, with `P` for the pipeline's id and `T` for the topic's.
fn spell(bytes: &[u8]) -> String {
    let hex = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).join(" ");
    hex.replace(&format!("10{}", " aa".repeat(16)), "P").replace(&format!("10{}", " bb".repeat(16)), "T")
}

#[test]
fn stored_layouts_never_change() {
    let pipeline = PipelineId(Uuid::from_bytes([0xaa; 16]));
    let partition = |index| PartitionId { topic: TopicId(Uuid::from_bytes([0xbb; 16])), index };
    let (source, epoch) = (Source { pipeline, input: partition(9) }, Epoch(1));
    let offsets = OffsetSet::from_iter([Offset(3), Offset(4)]);
    let (watermark, sinks) = (Offset(1), vec![partition(7), partition(8)]);
    let entries = [
        (Command::Produced { time_ms: 6 }, "00 0c"),
        (Command::Fenced { source, epoch }, "02 P T 09 01"),
        (Command::Settled(Origin { source, epoch, offsets: offsets.clone(), watermark }), "01 P T 09 01 01 06 0a 02"),
        (Command::RunnerStarted { pipeline, epoch, watermark, sinks }, "03 P 01 02 02 T 07 T 08"),
        (Command::Advanced { pipeline, watermark: Offset(2), dropped: 5 }, "04 P 04 05"),
        (Command::SinksRetired { pipeline, sinks: vec![partition(7)], settled: offsets }, "05 P 01 T 07 01 06 0a"),
    ];

    let mut replica = Replica::default();
    let mut records = Some((Offset(0), stamped_batch(ProducerStamp { id: 4, epoch: 3, base_sequence: 2 }, &["a"])));
    for (command, stored) in entries {
        let proposal = Proposal::from(Sequenced { command, records: records.take() });
        assert_eq!(spell(&proposal.command), stored);
        replica.apply(&proposal).unwrap();
    }
    let forgotten = Proposal::from(Sequenced { command: Command::Forgotten { pipeline }, records: None });
    assert_eq!(spell(&forgotten.command), "06 P");

    let (producers, inputs) = ("01 08 06 0c 04 06 00 00", "01 01 P 01 04 05 01 T 08 01 06 0a");
    assert_eq!(spell(&replica.checkpoint()), format!("00 02 {producers} {inputs} 01 P T 09 01 02 01 06 0a"));

    let readers = [(pipeline, Settled { floor: Offset(0), offsets: OffsetSet::from_iter([Offset(1)]) })].into();
    let rewind = Rewind { incarnation: Incarnation(7), readers, ends: [(partition(9), Offset(4))].into() };
    let rewound = Proposal::from(Sequenced { command: Command::Rewound(rewind), records: None });
    assert_eq!(spell(&rewound.command), "07 07 01 P 00 01 02 04 01 T 09 08");
    replica.apply(&rewound).unwrap();
    let (inputs, sinks) = ("01 01 P 00 00 05 00 01 02 04", "01 P T 09 00 02 01 06 08");
    assert_eq!(spell(&replica.checkpoint()), format!("01 02 {producers} {inputs} {sinks} 01 02 07"));

    let compacted = Command::Compacted { milestone: Milestone { below: Offset(1), time_ms: 5 }, expired_ms: 3 };
    for (command, stored) in [(Command::Deleted { start: Offset(1) }, "09 02"), (compacted, "0a 02 0a 06")] {
        let proposal = Proposal::from(Sequenced { command, records: None });
        assert_eq!(spell(&proposal.command), stored);
        replica.apply(&proposal).unwrap();
    }
    assert_eq!(spell(&replica.checkpoint()), format!("02 02 {producers} {inputs} {sinks} 01 02 07 02 01 02 0a"));
}

#[test]
fn the_layouts_of_transactions_never_change() {
    let (serial, id) = (Serial(2), TransactionId { producer: 4, serial: Serial(1) });
    let entries = [
        (Command::Transacted { time_ms: 6, serial: id.serial }, "0b 0c 02", Some(0)),
        (Command::Ended { time_ms: 6, id, verdict: Verdict::Abort }, "0c 0c 08 02 00", Some(1)),
        (Command::Transacted { time_ms: 6, serial }, "0b 0c 04", Some(2)),
        (Command::Expired { start: Offset(1) }, "0d 02", None),
    ];
    let mut replica = Replica::default();
    let batch = stamped_batch(ProducerStamp { id: 4, epoch: 3, base_sequence: 2 }, &["a"]);
    for (command, stored, offset) in entries {
        let proposal = Proposal::from(Sequenced { command, records: offset.map(|it| (Offset(it), batch.clone())) });
        assert_eq!(spell(&proposal.command), stored);
        replica.apply(&proposal).unwrap();
    }
    let (open, ended, aborted) = ("01 08 08 04 06 04 01 04", "01 08 02 00 00", "01 08 02 00 01 02");
    let producers = "01 08 06 0c 04 06 04 01 04 06 00";
    assert_eq!(spell(&replica.checkpoint()), format!("03 06 {producers} 00 00 00 00 02 00 {open} {ended} {aborted}"));
}

#[test]
fn the_layouts_of_pulls_never_change() {
    let (pull, topic) = (PipelineId(Uuid::from_bytes([0xaa; 16])), Uuid::from_bytes([0xbb; 16]));
    let bookmark = Bookmark { topic, next: Offset(4), last: Some((Offset(3), 1)), dropped: 5, lost: 7 };
    let proposal = Proposal::from(Sequenced { command: Command::Pulled { pull, bookmark }, records: None });
    let stored = "P T 08 01 06 02 05 07";
    assert_eq!(spell(&proposal.command), format!("0e {stored}"));
    let mut replica = Replica::default();
    replica.apply(&proposal).unwrap();
    assert_eq!(spell(&replica.checkpoint()), format!("04 {}01 {stored}", "00 ".repeat(15)));
}

#[test]
fn the_layouts_of_closings_never_change() {
    let pipeline = PipelineId(Uuid::from_bytes([0xaa; 16]));
    let command = Command::WindowsClosed { pipeline, closings: vec![Closing { from: Offset(4), until_ms: 5 }] };
    let (proposal, stored) = (Proposal::from(Sequenced { command, records: None }), "P 01 08 0a");
    assert_eq!(spell(&proposal.command), format!("0f {stored}"));
    let mut replica = Replica::default();
    replica.apply(&proposal).unwrap();
    assert_eq!(spell(&replica.checkpoint()), format!("05 {} 01 {stored}", spell(&Replica::default().checkpoint())));
}
