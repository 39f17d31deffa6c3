//! Where a pull carries on, given what its source holds now. It does no I/O.

use fatwood_storage::Offset;
use uuid::Uuid;

use crate::manifest::Start;
use crate::partition::Bookmark;

/// One partition of the source.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub topic: Uuid,
    pub start: Offset,
    pub stable: Offset,
    pub end: Offset,
    /// Where the leader epoch of the last record that was read ends, if the source can say.
    pub epoch_end: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Upset {
    Lost(u64),
    Remade,
    Truncated,
}

pub fn resume(stored: Option<Bookmark>, start: Start, source: &Bounds) -> (Bookmark, Option<Upset>) {
    let Some(old) = stored else {
        let next = if start == Start::Latest { source.stable } else { source.start };
        return (Bookmark { topic: source.topic, next, ..Bookmark::default() }, None);
    };
    let at = |next: Offset| Bookmark { topic: source.topic, next: next.max(source.start), last: None, ..old };
    let has_ids = !old.topic.is_nil() && !source.topic.is_nil();
    let fork = source.epoch_end.filter(|&end| old.last.is_some_and(|(last, _)| end <= last));
    match fork {
        _ if has_ids && old.topic != source.topic => (at(source.start), Some(Upset::Remade)),
        Some(fork) => (at(fork), Some(Upset::Truncated)),
        None if source.end < old.next && has_ids => (at(source.end), Some(Upset::Truncated)),
        // Without ids this is the only sign of a new topic, and to repeat records is better than to skip them.
        None if source.end < old.next => (at(source.start), Some(Upset::Remade)),
        None if old.next < source.start => {
            let offsets = (source.start - old.next) as u64;
            (Bookmark { lost: old.lost + offsets, ..at(source.start) }, Some(Upset::Lost(offsets)))
        }
        None => (Bookmark { topic: source.topic, ..old }, None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thing_that_can_befall_a_source_has_its_place_to_resume() {
        let bounds = |topic, start, end, epoch_end: Option<i64>| Bounds {
            topic: Uuid::from_u128(topic),
            start: Offset(start),
            stable: Offset(end - 1),
            end: Offset(end),
            epoch_end: epoch_end.map(Offset),
        };
        // Offsets 48 and 49 were markers.
        let old =
            Bookmark { topic: Uuid::from_u128(1), next: Offset(50), last: Some((Offset(47), 3)), dropped: 2, lost: 1 };
        let cases = [
            (bounds(1, 0, 90, Some(90)), 50, None),
            (bounds(1, 50, 50, Some(48)), 50, None),
            (bounds(0, 0, 90, None), 50, None),
            (bounds(1, 60, 90, Some(60)), 60, Some(Upset::Lost(10))),
            (bounds(1, 0, 90, Some(47)), 47, Some(Upset::Truncated)),
            (bounds(1, 0, 40, None), 40, Some(Upset::Truncated)),
            (bounds(2, 5, 90, Some(20)), 5, Some(Upset::Remade)),
            (bounds(0, 0, 40, None), 0, Some(Upset::Remade)),
        ];
        for (source, next, upset) in cases {
            let (new, found) = resume(Some(old), Start::Latest, &source);
            let lost = if let Some(Upset::Lost(offsets)) = upset { 1 + offsets } else { 1 };
            assert_eq!((new.next, found, new.dropped, new.lost), (Offset(next), upset, 2, lost));
            assert_eq!(resume(Some(new), Start::Latest, &source), (new, None), "it is told once");
        }
        let first = |start| resume(None, start, &bounds(1, 5, 90, None)).0.next;
        assert_eq!([Start::Earliest, Start::Latest].map(first), [Offset(5), Offset(89)]);
    }
}
