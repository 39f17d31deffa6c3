//! Checking a log that is not open.

use super::*;
use crate::{Flaw, FlawKind, Place, StoppedLog};

fn flaws_up_to(rig: &Rig, durable: Place) -> Vec<Flaw> {
    let log = StoppedLog::open(rig.folder.path()).unwrap();
    (0..log.segment_count()).flat_map(|number| log.audit(number, durable).flaws).collect()
}

fn flaws(rig: &Rig) -> Vec<Flaw> {
    flaws_up_to(rig, Place::default())
}

/// Each as its kind, its bytes and its offsets.
fn outline(flaws: &[Flaw]) -> Vec<String> {
    let line =
        |flaw: &Flaw| format!("{:?} {:?} {}..{}", flaw.kind, flaw.bytes, flaw.offsets().start, flaw.offsets().end);
    flaws.iter().map(line).collect()
}

/// Three segments of three entries, the last with one.
fn checkpointed() -> Rig {
    let mut rig = Rig::new(3);
    rig.fill_synced(7);
    rig.checkpoint();
    rig
}

#[test]
fn a_flipped_bit_in_any_byte_of_a_segment_or_an_index_is_placed_exactly() {
    let rig = checkpointed();
    assert!(flaws(&rig).is_empty());
    for (number, file) in (0..).zip(rig.files("log")).chain((0..).zip(rig.files("index"))) {
        for position in 0..size_of_file(&file) {
            flip_bit(&file, position);
            let expected = if file.extension().unwrap() == "index" {
                format!("Index 0..{} 0..0", size_of_file(&file))
            } else if let Some(nth) = position.checked_sub(position_of(0)).map(|at| at / FRAME_BYTES) {
                let offset = 2 * (3 * number + nth);
                format!("Frames {:?} {offset}..{}", position_of(nth)..position_of(nth + 1), offset + 2)
            } else {
                "Preamble 0..16 0..0".to_owned()
            };
            let found = flaws(&rig);
            assert_eq!(outline(&found), [expected], "at {position} of {file:?}");
            assert_eq!(found[0].file, file);
            flip_bit(&file, position);
        }
    }
}

#[test]
fn files_that_are_short_long_lost_or_swapped_are_told_apart() {
    let after = |harm: fn(&[PathBuf], &[PathBuf])| {
        let rig = checkpointed();
        harm(&rig.files("log"), &rig.files("index"));
        outline(&flaws_up_to(&rig, Place { index: 7, offset: Offset(14) }))
    };
    assert_eq!(after(|logs, _| shorten(&logs[1], 200)), ["Truncated 164..460 8..12"]);
    assert_eq!(after(|logs, _| shorten(&logs[2], 16)), ["Truncated 16..164 12..14"]);
    assert_eq!(after(|logs, _| edit(&logs[0], |bytes| bytes.push(0))), ["Surplus 460..461 0..0"]);
    assert_eq!(after(|logs, _| fs::remove_file(&logs[1]).unwrap()), ["Lost 0..460 6..12"]);
    assert_eq!(after(|logs, indexes| remove_both(&logs[1], &indexes[1])), ["Hole 0..0 6..12"]);
    assert_eq!(after(|logs, indexes| remove_both(&logs[2], &indexes[2])), ["Hole 0..0 12..14"]);
    assert_eq!(after(|_, indexes| drop(fs::copy(&indexes[1], &indexes[0]))), ["Index 0..144 0..0"]);
    assert_eq!(after(|_, indexes| indexes.iter().for_each(|index| fs::remove_file(index).unwrap())), [""; 0]);
}

fn remove_both(log: &Path, index: &Path) {
    fs::remove_file(log).and_then(|()| fs::remove_file(index)).unwrap();
}

#[test]
fn a_tail_counts_as_torn_exactly_when_a_start_would_cut_it() {
    for nth in 0..5 {
        let mut rig = Rig::new(100);
        rig.fill_synced(3);
        rig.fill(2);
        flip_bit(&rig.segment(0), position_of(nth) + 60);
        let (found, recovery) = (flaws(&rig), rig.reopen());
        let [flaw] = &found[..] else { panic!("{found:?}") };
        if nth < 3 {
            assert!(matches!(flaw.kind, FlawKind::Frames) && flaw.offsets() == recovery.damage[0].offsets, "{flaw:?}");
        } else {
            assert!(matches!(flaw.kind, FlawKind::TornTail), "{flaw:?}");
            assert_eq!(flaw.bytes.end - flaw.bytes.start, recovery.cut_bytes);
        }
    }
}

#[test]
fn a_batch_that_was_spoilt_before_it_was_framed_fails_its_own_checksum() {
    let rig = Rig::new(100);
    let mut entry = rig.next_entry(&[0, 0], 10);
    let mut bytes = entry.batch.unwrap().bytes().to_vec();
    bytes[70] ^= 1;
    entry.batch = Batch::split(bytes.into()).next().transpose().unwrap();
    rig.log.append(&[entry]).unwrap();
    assert_eq!(outline(&flaws(&rig)), ["Batch 16..164 0..2"]);
}

#[test]
fn the_list_of_one_segments_flaws_is_bounded_and_covers_them_all() {
    let mut rig = Rig::new(100);
    rig.fill(80);
    rig.checkpoint();
    (0..80).step_by(2).for_each(|nth| flip_bit(&rig.segment(0), position_of(nth)));
    let found = outline(&flaws(&rig));
    assert_eq!(found[31..], [format!("Scattered {:?} 124..158", position_of(62)..position_of(79))]);
}
