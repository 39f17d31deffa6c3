//! Every row of the recovery table.

use super::*;
use crate::format;

#[test]
fn a_tail_that_is_torn_at_any_byte_is_cut_to_its_whole_frames() {
    for size in position_of(2)..=position_of(5) {
        let mut rig = Rig::new(100);
        rig.fill_synced(2);
        rig.fill(3);
        shorten(&rig.segment(0), size);

        let whole = (size - position_of(0)) / FRAME_BYTES;
        let recovery = rig.reopen();
        assert_eq!((recovery.cut_bytes, recovery.damage), (size - position_of(whole), vec![]));
        assert_eq!(rig.log.synced_index(), Some(whole - 1));
        rig.expected.truncate(whole as usize);
        rig.fill(1);
        assert_eq!(rig.reopen().cut_bytes, 0);
        rig.assert_holds_expected();
    }
}

#[test]
fn a_hole_among_unsynced_frames_cuts_the_intact_ones_after_it_too() {
    let mut rig = Rig::new(100);
    rig.fill_synced(2);
    rig.fill(3);
    edit(&rig.segment(0), |bytes| bytes[position_of(2) as usize..position_of(3) as usize].fill(0));
    let recovery = rig.reopen();
    assert_eq!((recovery.cut_bytes, recovery.damage), (3 * FRAME_BYTES, vec![]));
    rig.expected.truncate(2);
    rig.assert_holds_expected();
}

#[test]
fn a_frame_that_was_copied_elsewhere_is_not_a_frame() {
    let mut rig = Rig::new(100);
    rig.fill_synced(3);
    // Entry 2 would prove that entry 1 was durable, but it has slipped by one byte, as if into a record's value.
    edit(&rig.segment(0), |bytes| bytes.insert(position_of(1) as usize, 0));
    let recovery = rig.reopen();
    assert_eq!((recovery.cut_bytes, recovery.damage), (2 * FRAME_BYTES + 1, vec![]));
}

#[test]
fn any_flipped_bit_in_a_frame_that_a_later_one_vouches_for_is_damage() {
    for position in position_of(1)..position_of(2) {
        let mut rig = Rig::new(100);
        rig.fill_synced(4);
        flip_bit(&rig.segment(0), position);
        let recovery = rig.reopen();
        assert_eq!((recovery.cut_bytes, recovery.damage), (0, vec![rig.damage(0, 1..2)]));
        rig.fill(1);
        rig.assert_serves_all_but(&rig.damage(0, 1..2));
    }
}

#[test]
fn damage_is_remembered_when_the_frame_that_proved_it_is_cut() {
    let mut rig = Rig::new(100);
    rig.fill(2);
    rig.log.sync().unwrap();
    rig.fill(3);
    flip_bit(&rig.segment(0), position_of(0));
    flip_bit(&rig.segment(0), position_of(2));
    assert_eq!(rig.reopen().cut_bytes, 3 * FRAME_BYTES);
    assert_eq!(rig.reopen(), Recovery::default());
    rig.expected.truncate(2);
    rig.assert_serves_all_but(&rig.damage(0, 0..1));
}

#[test]
fn a_checkpoint_vouches_for_the_last_frame() {
    let mut rig = Rig::new(100);
    rig.fill(3);
    rig.checkpoint();
    flip_bit(&rig.segment(0), position_of(3) - 1);
    assert_eq!(rig.reopen().cut_bytes, 0);
    assert_eq!(rig.log.last(), Some((2, 1)));
    rig.fill(1);
    rig.assert_serves_all_but(&rig.damage(0, 2..3));
}

#[test]
fn a_file_shortened_below_its_checkpoint_never_hands_out_an_offset_twice() {
    // These frames end in a zero, which padding the file to its old size would restore.
    for size in (0..position_of(3)).filter(|size| (1..=3).all(|nth| size + 1 != position_of(nth))) {
        let mut rig = Rig::new(100);
        rig.fill(3);
        rig.checkpoint();
        shorten(&rig.segment(0), size);
        let damage = rig.damage(0, size.saturating_sub(position_of(0)) / FRAME_BYTES..3);
        assert_eq!(rig.reopen().damage, std::slice::from_ref(&damage));
        assert_eq!(rig.log.next_offset(), Offset(6));
        rig.fill(1);
        rig.reopen();
        rig.assert_serves_all_but(&damage);
    }
}

#[test]
fn damage_in_a_sealed_segment_fails_only_the_reads_that_need_it() {
    let mut rig = Rig::new(4);
    rig.fill(10);
    edit(&rig.segment(1), |bytes| bytes[position_of(1) as usize + 70..position_of(2) as usize + 9].fill(0xff));
    rig.reopen();
    let damage = rig.damage(1, 5..7);
    rig.assert_serves_all_but(&damage);
    assert!(matches!(rig.log.find_time(5000, END), Err(LogError::Damaged(found)) if found == damage));
    assert_eq!(rig.log.find_time(8000, END).unwrap(), Some((Offset(16), 8000)));

    let message = rig.log.read(Offset(11), END, 1).unwrap_err().to_string();
    assert!(message.contains(rig.segment(1).to_str().unwrap()) && message.contains("offsets 10..14"), "{message}");
}

#[test]
fn a_damaged_entry_without_records_does_not_stop_consumers() {
    let mut rig = Rig::new(100);
    rig.fill(1);
    rig.append(&[], 0);
    rig.fill(1);
    flip_bit(&rig.segment(0), position_of(1));
    assert_eq!(rig.log.read(Offset(0), END, usize::MAX).unwrap(), batches(&rig.expected));
    assert!(matches!(rig.log.entries(1..3, usize::MAX), Err(LogError::Damaged(_))));
}

#[test]
fn a_shortened_sealed_segment_is_reported_with_or_without_its_index() {
    for keeps_index in [true, false] {
        let mut rig = Rig::new(4);
        rig.fill(6);
        shorten(&rig.segment(0), position_of(2) + 5);
        if !keeps_index {
            fs::remove_file(&rig.files("index")[0]).unwrap();
        }
        assert_eq!(rig.reopen().damage, [rig.damage(0, 2..4)]);
        rig.assert_serves_all_but(&rig.damage(0, 2..4));
    }
}

#[test]
fn a_lost_segment_is_reported_wherever_it_was() {
    for (number, indexes) in [(0, 0..4), (1, 4..8), (2, 8..10)] {
        let mut rig = Rig::new(4);
        rig.fill(10);
        rig.checkpoint();
        let damage = rig.damage(number, indexes);
        fs::remove_file(&damage.file).unwrap();
        assert_eq!(rig.reopen().damage, std::slice::from_ref(&damage));
        rig.fill(1);
        rig.assert_serves_all_but(&damage);
    }
}

#[test]
fn a_segment_that_is_lost_with_its_index_shows_as_a_gap() {
    let mut rig = Rig::new(4);
    rig.fill(10);
    fs::remove_file(rig.segment(1)).unwrap();
    fs::remove_file(&rig.files("index")[1]).unwrap();
    assert_eq!(rig.reopen().damage, [rig.damage(0, 4..8)]);
    rig.assert_serves_all_but(&rig.damage(0, 4..8));
}

#[test]
fn an_index_with_any_flipped_bit_is_rebuilt() {
    let mut rig = Rig::new(4);
    rig.fill(6);
    rig.checkpoint();
    for path in rig.files("index") {
        let intact = fs::read(&path).unwrap();
        for position in 0..intact.len() as u64 {
            flip_bit(&path, position);
            let recovery = rig.reopen();
            assert_eq!((recovery.cut_bytes, recovery.damage), (0, vec![]));
            rig.assert_holds_expected();
            assert_eq!(fs::read(&path).unwrap(), intact, "byte {position}");
        }
    }
}

#[test]
fn a_segments_damaged_preamble_loses_nothing() {
    let mut rig = Rig::new(4);
    rig.fill(6);
    for path in rig.files("log") {
        for position in 0..position_of(0) {
            flip_bit(&path, position);
            rig.reopen();
            rig.assert_holds_expected();
        }
    }
}

#[test]
fn a_segment_in_a_newer_format_is_refused_and_left_alone() {
    let mut rig = Rig::new(4);
    rig.fill(1);
    let mut newer = Vec::new();
    format::put_block(&mut newer, b"FATWDLOG\x02\0\0\0");
    newer.extend(b"frames of another kind");
    fs::write(rig.segment(0), &newer).unwrap();
    let error = Log::open(rig.folder.path(), LogOptions::default()).err();
    assert!(matches!(error, Some(LogError::NewerFormat { version: 2, .. })), "{error:?}");
    assert_eq!(fs::read(rig.segment(0)).unwrap(), newer);
}

#[test]
fn a_slot_keeps_its_last_contents_and_reports_any_flipped_bit() {
    let mut rig = Rig::new(4);
    assert_eq!(rig.log.load(Slot::Vote).unwrap(), None);
    rig.log.save(Slot::Vote, b"a longer first vote").unwrap();
    rig.log.save(Slot::Vote, b"second").unwrap();
    rig.checkpoint();
    fs::write(rig.folder.path().join("vote.tmp"), "unfinished").unwrap();
    rig.reopen();
    assert_eq!(rig.files("tmp"), [] as [PathBuf; 0]);
    assert_eq!(rig.log.load(Slot::Vote).unwrap().unwrap(), "second");

    let path = rig.folder.path().join("vote");
    for position in 0..size_of_file(&path) {
        flip_bit(&path, position);
        assert!(matches!(rig.log.load(Slot::Vote), Err(LogError::DamagedFile { path: named }) if named == path));
        flip_bit(&path, position);
    }
}

#[test]
fn a_restart_reads_only_what_follows_the_last_checkpoint() {
    let mut rig = Rig::new(10);
    rig.fill(95);
    assert_eq!(rig.reopen().scanned_bytes, 5 * FRAME_BYTES);
    rig.fill(1);
    rig.checkpoint();
    rig.fill(2);
    assert_eq!(rig.reopen().scanned_bytes, 2 * FRAME_BYTES);
    assert_eq!(rig.reopen().scanned_bytes, 0);
    rig.assert_holds_expected();
}

#[test]
fn truncation_takes_the_durable_point_back() {
    let mut rig = Rig::new(4);
    rig.fill(7);
    rig.checkpoint();
    rig.log.truncate_from(2).unwrap();
    rig.fill(1);
    shorten(&rig.segment(0), position_of(3) - 1);
    let recovery = rig.reopen();
    assert_eq!((recovery.cut_bytes, recovery.damage), (FRAME_BYTES - 1, vec![]));
    rig.expected.truncate(2);
    rig.assert_holds_expected();
}

#[test]
fn damage_can_be_truncated_away_but_not_cut_into() {
    let mut rig = Rig::new(100);
    rig.fill(5);
    flip_bit(&rig.segment(0), position_of(2));
    assert!(matches!(rig.log.truncate_from(3), Err(LogError::Damaged(_))));
    rig.log.truncate_from(2).unwrap();
    rig.expected.truncate(2);
    rig.assert_holds_expected();
}
