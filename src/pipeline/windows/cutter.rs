//! Cuts one partition's records into windows, as a plain state machine.
//!
//! A window has one result, whichever runners come and go, because of three things that the caller keeps to:
//!
//! - It commits the closings before it acts on the cuts, and gives the next cutter those that were committed. Every
//!   record of a closed window that comes after its closing is then late for good.
//! - It settles all of a cut's records in one entry. A window is therefore there in full, or not at all.
//! - It settles a key's cuts in order. So a record that was left out of a window has its dead letter before the window
//!   has a result, and cannot make up another. A backup may hold the result without the dead letter, so settled records
//!   still count against the caps, and the same record is left out again.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem::take;

use fatwood_storage::Offset;

use super::caps::Caps;
use super::clock::Clock;
use super::terms::{AHEAD_MS_MAX, Cut, Entry, Group, Nature, Place, Untimely, Window};
use crate::manifest::WindowSpec;
use crate::partition::Closing;
use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::gate::Claim;

/// How many records may be read from the watermark on, besides drops. This bounds the settled sets that sinks keep.
const SPAN_RECORDS_MAX: usize = 262_144;
/// A leap is this many times the size and the grace, and no less than the minimum.
const LEAP_FACTOR: i64 = 10;
const LEAP_MS_MIN: i64 = 60_000;
const SILENCE_MS_MIN: i64 = 1000;
/// For a window whose time is long past, unless the grace is longer.
const SILENCE_MS_MAX: i64 = 10_000;
/// Before they must be taken. A dead letter's has its message.
const CUTS_MAX: usize = 4096;

/// The open windows that begin at one time.
#[derive(Default)]
struct Slot {
    places: HashMap<Group, usize>,
    /// In the order of their first records.
    cuts: Vec<Cut>,
}

pub struct Cutter {
    size_ms: i64,
    grace_ms: i64,
    caps: Caps,
    pub(super) span_max: usize,
    /// Dead letters come in any order of time. So nothing is late, and only the end or the span closes windows.
    is_redrive: bool,
    clock: Clock,
    /// When the last record was read that was not late.
    heard_ms: i64,
    closed_ms: i64,
    /// Earlier runners' closings that lie ahead. Up to the last of them, they say when time closes a window.
    foregone: VecDeque<Closing>,
    /// By their starts.
    slots: BTreeMap<i64, Slot>,
    /// The start of each slot, by its first record.
    firsts: BTreeMap<Offset, i64>,
    /// The records that count against the span.
    kept: VecDeque<Offset>,
    closings: Vec<Closing>,
    cuts: Vec<Cut>,
    open_records: usize,
    early_closings: u64,
}

impl Cutter {
    pub fn new(spec: WindowSpec, foregone: Vec<Closing>, is_redrive: bool) -> Cutter {
        let (size_ms, grace_ms) = (spec.size.0.as_millis() as i64, spec.grace.as_millis() as i64);
        Cutter {
            size_ms,
            grace_ms,
            caps: Caps::new(spec.max_records as usize),
            span_max: SPAN_RECORDS_MAX,
            is_redrive,
            clock: Clock::new(LEAP_MS_MIN.max(LEAP_FACTOR * (size_ms + grace_ms))),
            heard_ms: 0,
            closed_ms: 0,
            foregone: foregone.into(),
            slots: BTreeMap::new(),
            firsts: BTreeMap::new(),
            kept: VecDeque::new(),
            closings: Vec::new(),
            cuts: Vec::new(),
            open_records: 0,
            early_closings: 0,
        }
    }

    /// Takes the next record, unless it [is full](Self::is_full).
    pub fn read(&mut self, Entry { offset, time_ms, bytes, nature }: Entry, now_ms: i64) -> Place {
        self.reach(offset);
        let timely = self.keep_time(offset, time_ms, now_ms, matches!(nature, Nature::Member { .. }));
        let start_ms = self.start_of(time_ms);
        let placed = match nature {
            Nature::Dropped => return Place::Dropped,
            Nature::Settled => Ok(Place::Passed),
            Nature::Failed(failure) => Err(failure),
            Nature::FormerMember { group, values } => {
                if timely.is_ok() && !self.is_redrive {
                    _ = self.caps.admit(start_ms, group, bytes, values);
                }
                Ok(Place::Passed)
            }
            Nature::Member { group, values, claim } => timely
                .map_err(Failure::from)
                .and_then(|()| self.caps.admit(start_ms, group, bytes, values))
                .map(|()| self.join(offset, start_ms, bytes, group, claim)),
        };
        self.kept.push_back(offset);
        let place = placed.unwrap_or_else(|failure| {
            self.cuts.push(Cut { offsets: vec![offset], bytes, verdict: Err(failure) });
            Place::Held
        });
        self.free_span(offset.next());
        place
    }

    /// Every record before `next` has been read.
    pub fn reach(&mut self, next: Offset) {
        while let Some(closing) = self.foregone.pop_front_if(|closing| closing.from <= next) {
            self.close(closing.until_ms);
        }
    }

    /// Once the watermark has passed this record, there is room for more. It is never in an open window.
    pub fn awaited(&self) -> Option<Offset> {
        self.kept.front().copied().filter(|_| self.kept.len() >= self.span_max)
    }

    pub fn note_watermark(&mut self, watermark: Offset) {
        while self.kept.pop_front_if(|offset| *offset < watermark).is_some() {}
    }

    pub fn is_full(&self) -> bool {
        self.awaited().is_some() || self.cuts.len() >= CUTS_MAX
    }

    /// When the first open window is due to close, if no record comes.
    pub fn alarm_ms(&self) -> Option<i64> {
        self.slots.keys().next().filter(|_| !self.is_redrive).map(|&start_ms| self.due_ms(start_ms))
    }

    /// The time up to which silence lets windows be [closed](Self::close), once that is committed.
    pub fn overdue_ms(&self, now_ms: i64) -> Option<i64> {
        let overdue = self.slots.keys().take_while(|&&start_ms| self.due_ms(start_ms) <= now_ms);
        overdue.last().map(|start_ms| start_ms + self.size_ms)
    }

    pub fn close(&mut self, until_ms: i64) {
        self.closed_ms = self.closed_ms.max(until_ms);
        self.clock.raise(until_ms);
        self.caps.forget_through(until_ms - self.size_ms);
        while let Some(&start_ms) = self.slots.keys().next().filter(|&start_ms| start_ms + self.size_ms <= until_ms) {
            self.cut_slot(start_ms, None);
        }
    }

    /// Cuts the open windows, and lets later records begin them anew.
    pub fn cut_all(&mut self) {
        while let Some(&start_ms) = self.slots.keys().next() {
            self.cut_slot(start_ms, None);
        }
    }

    pub fn take(&mut self) -> (Vec<Closing>, Vec<Cut>) {
        (take(&mut self.closings), take(&mut self.cuts))
    }

    /// How often the span has been full since this was last asked.
    pub fn take_early_closings(&mut self) -> u64 {
        take(&mut self.early_closings)
    }

    /// How many windows are open, and how many records they have.
    pub fn open(&self) -> (usize, usize) {
        (self.slots.values().map(|slot| slot.cuts.len()).sum(), self.open_records)
    }

    /// Closes what the record's time leaves behind, and says whether that time still has a window.
    fn keep_time(&mut self, offset: Offset, time_ms: i64, now_ms: i64, is_member: bool) -> Result<(), Untimely> {
        if self.is_redrive {
            return Ok(());
        } else if time_ms < 0 {
            return Err(Untimely::Unstamped);
        } else if time_ms > now_ms + AHEAD_MS_MAX {
            return Err(Untimely::Ahead);
        }
        let end_ms = self.start_of(time_ms) + self.size_ms;
        if end_ms > self.closed_ms.max(self.ripe_ms()) {
            self.heard_ms = now_ms;
            // A producer whose clock is fast must not make the others late.
            self.clock.note(time_ms.min(now_ms));
        }
        // A closing that changes nothing is not worth keeping.
        let (until_ms, first_end_ms) = (self.ripe_ms(), self.slots.keys().next().map(|start| start + self.size_ms));
        let matters = first_end_ms.into_iter().chain(is_member.then_some(end_ms)).any(|end_ms| end_ms <= until_ms);
        if matters && until_ms > self.closed_ms {
            self.decide(Closing { from: offset, until_ms });
        }
        if end_ms <= self.closed_ms { Err(Untimely::Late { end_ms }) } else { Ok(()) }
    }

    fn join(&mut self, offset: Offset, start_ms: i64, bytes: usize, group: Group, claim: Claim) -> Place {
        let slot = self.slots.entry(start_ms).or_default();
        self.open_records += 1;
        if let Some(cut) = slot.places.get(&group).map(|&place| &mut slot.cuts[place]) {
            cut.offsets.push(offset);
            cut.bytes += bytes;
            cut.verdict.iter_mut().for_each(|window| window.claim.priority = window.claim.priority.max(claim.priority));
            return Place::Passed;
        }
        if slot.cuts.is_empty() {
            self.firsts.insert(offset, start_ms);
        }
        slot.places.insert(group, slot.cuts.len());
        let window = Window { start_ms, end_ms: start_ms + self.size_ms, claim };
        slot.cuts.push(Cut { offsets: vec![offset], bytes, verdict: Ok(window) });
        Place::Held
    }

    /// If an open window holds back a full span, it could never close: that takes more records.
    fn free_span(&mut self, next: Offset) {
        let Some(&start_ms) = self.awaited().and_then(|oldest| self.firsts.get(&oldest)) else { return };
        self.early_closings += 1;
        if self.is_redrive {
            self.cut_all();
        } else if self.clock.reached_ms().is_some_and(|reached_ms| start_ms > reached_ms) {
            // To close it would make every record late until its time has come.
            let problem = format!("its timestamp is ahead of the {} records that came after it", self.span_max);
            self.cut_slot(start_ms, Some(Failure::new(FailureKind::Request, problem)));
        } else {
            self.decide(Closing { from: next, until_ms: start_ms + self.size_ms });
        }
    }

    fn decide(&mut self, closing: Closing) {
        self.closings.push(closing);
        self.close(closing.until_ms);
    }

    fn cut_slot(&mut self, start_ms: i64, failure: Option<Failure>) {
        let cuts = self.slots.remove(&start_ms).expect("only open slots are cut").cuts;
        self.caps.forget(start_ms);
        self.firsts.remove(&cuts[0].offsets[0]);
        self.open_records -= cuts.iter().map(|cut| cut.offsets.len()).sum::<usize>();
        self.cuts.extend(cuts.into_iter().map(|cut| Cut { verdict: failure.clone().map_or(cut.verdict, Err), ..cut }));
    }

    /// The time up to which the clock lets windows close.
    fn ripe_ms(&self) -> i64 {
        let reached_ms = self.clock.reached_ms().filter(|_| self.foregone.is_empty());
        reached_ms.map_or(0, |reached_ms| self.start_of(reached_ms - self.grace_ms))
    }

    /// In silence, record time runs on from the last record's. That is the wall clock's for records that are live.
    fn due_ms(&self, start_ms: i64) -> i64 {
        let ripe_ms = start_ms + self.size_ms + self.grace_ms;
        let left_ms = self.clock.presumed_ms().map_or(0, |presumed_ms| ripe_ms - presumed_ms);
        ripe_ms.max(self.heard_ms + left_ms.clamp(SILENCE_MS_MIN, SILENCE_MS_MAX.max(self.grace_ms)))
    }

    fn start_of(&self, time_ms: i64) -> i64 {
        time_ms.clamp(0, i64::MAX - self.size_ms) / self.size_ms * self.size_ms
    }
}
