//! What a consumer group is promised: the log's records, in order and with none left out, from where it has committed.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use serde::Deserialize;

use super::{Place, Record, Violation};

/// Something that one member did in one topic. Times are on a clock that all members share.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Noted before the member asks where the group had got to.
    Assigned {
        partition: u32,
        at: u64,
    },
    Polled {
        partition: u32,
        offset: i64,
        fingerprint: u32,
        at: u64,
    },
    Committed {
        partition: u32,
        commit: Commit,
    },
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Commit {
    offset: i64,
    begun: u64,
    ended: u64,
    /// One that was not may still have taken effect.
    pub acknowledged: bool,
}

enum Position {
    AssignedAt(u64),
    Next(i64),
}

/// Checks each member's events, given in order, against the topic's final `log`, which has no gaps.
pub fn check_polls(members: &[&[Event]], log: &[Record]) -> Vec<Violation> {
    let mut commits: HashMap<u32, Vec<Commit>> = HashMap::new();
    for event in members.iter().copied().flatten() {
        if let Event::Committed { partition, commit } = *event {
            commits.entry(partition).or_default().push(commit);
        }
    }

    let mut log: BTreeMap<Place, (u32, bool)> = log.iter().map(|it| (it.place, (it.fingerprint, false))).collect();
    let mut violations = Vec::new();
    for events in members {
        let mut positions = HashMap::new();
        for event in *events {
            match *event {
                Event::Assigned { partition, at } => _ = positions.insert(partition, Position::AssignedAt(at)),
                Event::Polled { partition, offset, fingerprint, at } => {
                    let allowed = match positions.insert(partition, Position::Next(offset + 1)) {
                        Some(Position::Next(next)) => next..=next,
                        Some(Position::AssignedAt(since)) => starts(commits.entry(partition).or_default(), since, at),
                        None => panic!("a member polled partition {partition}, which it was never assigned"),
                    };
                    let place = (partition, offset);
                    violations.extend(check_position(place, allowed));
                    violations.extend(mark_read(&mut log, Record { place, fingerprint }));
                }
                Event::Committed { .. } => {}
            }
        }
    }

    let mut unread = Vec::from_iter(log.into_iter().filter(|(_, (_, read))| !read).map(|(place, _)| place));
    unread.dedup_by_key(|(partition, _)| *partition);
    violations.extend(unread.into_iter().map(Violation::Unread));
    violations
}

/// Where a member may start, if it asked between `assigned` and `polled`. The last commit that was acknowledged by
/// then holds, unless another that overlapped or followed it has taken its place.
fn starts(commits: &[Commit], assigned: u64, polled: u64) -> RangeInclusive<i64> {
    let made = commits.iter().filter(|commit| commit.begun < polled);
    let last = made.clone().filter(|commit| commit.acknowledged && commit.ended < assigned).map(|it| it.begun).max();
    let rivals = made.clone().filter(|commit| last.is_some_and(|begun| commit.ended >= begun));
    rivals.map(|commit| commit.offset).min().unwrap_or(0)..=made.map(|commit| commit.offset).max().unwrap_or(0)
}

fn check_position(polled: Place, allowed: RangeInclusive<i64>) -> Option<Violation> {
    if polled.1 < *allowed.start() {
        Some(Violation::WentBackwards { polled, expected: *allowed.start() })
    } else {
        (polled.1 > *allowed.end()).then(|| Violation::Skipped { polled, expected: *allowed.end() })
    }
}

fn mark_read(log: &mut BTreeMap<Place, (u32, bool)>, polled: Record) -> Option<Violation> {
    let Some((fingerprint, read)) = log.get_mut(&polled.place) else { return Some(Violation::Vanished(polled.place)) };
    *read = true;
    (*fingerprint != polled.fingerprint).then_some(Violation::TwoValues(polled.place))
}

mod tests {
    use super::Violation::*;
    use super::*;

    /// A member that is assigned the partition at `at`, and then polls these offsets.
    fn stint(at: u64, offsets: &[i64]) -> Vec<Event> {
        let poll = |&offset: &i64| Event::Polled { partition: 0, offset, fingerprint: offset as u32, at: at + 5 };
        [Event::Assigned { partition: 0, at }].into_iter().chain(offsets.iter().map(poll)).collect()
    }

    fn commit(offset: i64, during: RangeInclusive<u64>, acknowledged: bool) -> Vec<Event> {
        let (begun, ended) = during.into_inner();
        vec![Event::Committed { partition: 0, commit: Commit { offset, begun, ended, acknowledged } }]
    }

    /// Against a log of four records.
    fn check(members: &[Vec<Event>]) -> Vec<Violation> {
        let log = Vec::from_iter((0..4).map(|offset| Record { place: (0, offset), fingerprint: offset as u32 }));
        check_polls(&Vec::from_iter(members.iter().map(Vec::as_slice)), &log)
    }

    /// One member reads everything and makes these `commits`. At time 100, another takes over from `start`.
    fn hand_over(commits: &[Vec<Event>], start: i64) -> Vec<Violation> {
        check(&[[stint(0, &[0, 1, 2, 3]), commits.concat()].concat(), stint(100, &[start])])
    }

    #[test]
    fn reading_again_what_was_not_surely_committed_passes() {
        assert_eq!(hand_over(&[], 0), []);
        for start in [1, 3] {
            assert_eq!(hand_over(&[commit(1, 10..=11, true), commit(3, 20..=21, false)], start), []);
            assert_eq!(hand_over(&[commit(1, 10..=11, true), commit(3, 99..=101, true)], start), []);
            assert_eq!(hand_over(&[commit(1, 10..=21, true), commit(3, 20..=22, true)], start), []);
        }
    }

    #[test]
    fn a_poll_that_goes_backwards_or_skips_within_an_assignment_is_found() {
        assert_eq!(check(&[stint(0, &[0, 1, 1, 2, 3])]), [WentBackwards { polled: (0, 1), expected: 2 }]);
        assert_eq!(check(&[stint(0, &[0, 2, 3])]), [Skipped { polled: (0, 2), expected: 1 }, Unread((0, 1))]);
    }

    #[test]
    fn a_start_behind_an_acknowledged_commit_is_found() {
        for earlier in [true, false] {
            let commits = [commit(1, 10..=11, earlier), commit(3, 20..=21, true)];
            assert_eq!(hand_over(&commits, 1), [WentBackwards { polled: (0, 1), expected: 3 }]);
        }
    }

    #[test]
    fn a_start_beyond_every_commit_is_found() {
        assert_eq!(hand_over(&[], 1), [Skipped { polled: (0, 1), expected: 0 }]);
        let commits = [commit(1, 10..=11, true), commit(3, 200..=201, true)];
        assert_eq!(hand_over(&commits, 3), [Skipped { polled: (0, 3), expected: 1 }]);
    }

    #[test]
    fn a_polled_record_that_the_log_has_replaced_or_lost_is_found() {
        let other = Event::Polled { partition: 0, offset: 3, fingerprint: 99, at: 9 };
        assert_eq!(check(&[[stint(0, &[0, 1, 2]), vec![other]].concat()]), [TwoValues((0, 3))]);
        assert_eq!(check(&[stint(0, &[0, 1, 2, 3, 4])]), [Vanished((0, 4))]);
    }

    #[test]
    fn a_group_that_stops_short_is_found() {
        assert_eq!(check(&[stint(0, &[0, 1])]), [Unread((0, 2))]);
    }
}
