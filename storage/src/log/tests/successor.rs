//! A log that is replaced by one built beside it.

use super::*;
use crate::log::successor::folder_beside;

fn successor_of(rig: &Rig) -> (Log, Vec<Entry>) {
    let successor = rig.log.begin_successor().unwrap();
    let entries = [entry(50, 3, Offset(100), &[1, 2], 10), entry(51, 3, Offset(102), &[3], 10)];
    successor.append(&entries).unwrap();
    successor.save(Slot::Checkpoint, b"new").unwrap();
    (successor, entries.map(stamped).into())
}

#[test]
fn an_adopted_log_takes_the_place_of_the_entries_and_the_checkpoint_but_not_the_vote() {
    let mut rig = Rig::with(LogOptions::default());
    rig.fill_synced(3);
    rig.checkpoint();
    rig.log.save(Slot::Vote, b"vote").unwrap();
    let (successor, entries) = successor_of(&rig);
    rig.log.adopt(successor).unwrap();
    rig.expected = entries;
    rig.append(&[4], 10);

    for _ in 0..2 {
        rig.assert_holds_expected();
        let slots = [Slot::Vote, Slot::Checkpoint].map(|slot| rig.log.load(slot).unwrap().unwrap());
        assert_eq!(slots, ["vote", "new"]);
        rig.reopen();
    }
    assert!(!folder_beside(rig.folder.path()).exists());
}

#[test]
fn a_crash_before_the_adoption_leaves_the_old_log_and_nothing_else() {
    let mut rig = Rig::new(2);
    rig.fill_synced(3);
    successor_of(&rig);
    rig.reopen();
    rig.assert_holds_expected();
    assert!(!folder_beside(rig.folder.path()).exists());
}
