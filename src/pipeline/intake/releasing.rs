//! Reads the records of closed windows again, as the pipeline has room for them, and sets each window off as one errand.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError, Header, Record};
use futures::{FutureExt, TryFutureExt, future};
use tokio::sync::mpsc;

use super::draft::Fate;
use super::parcel::{Company, Parcel};
use super::reading::Read;
use super::{Arrival, Intake, IntakeError};
use crate::partition::PartitionError;
use crate::pipeline::budget::{Charge, Room, detach};
use crate::pipeline::errand::{Errand, Held};
use crate::pipeline::failure::Failure;
use crate::pipeline::outcome::{ERROR_MESSAGE_HEADER, OutcomeId};
use crate::pipeline::stage::Stage;
use crate::pipeline::timeline::Timeline;
use crate::pipeline::windows::{self, Cut, TIMESTAMP_HEADER};
use crate::pipeline::workshop;
use crate::record::Background;

/// The room that is asked for at once. Windows are interleaved in the log, so it is read once for each such slice.
const SLICE_BYTES: u32 = 56 << 20;
/// A window waits for its turn with its records parsed, so they count double, and this much more each.
const MEMBER_BYTES: usize = 128;

type Member = (OutcomeId, Record);

impl Intake {
    /// False once it has released the window that an isolation was for.
    pub(super) async fn release(&self, cuts: Vec<Cut>, arrivals: &mpsc::Sender<Arrival>) -> Result<bool, IntakeError> {
        let mut cuts = VecDeque::from(cuts);
        while !cuts.is_empty() {
            let slice = self.hold_slice(&mut cuts).await;
            let mut found = self.fetch(slice.iter().flat_map(|(cut, _)| cut.offsets.iter().copied()).collect()).await?;
            for (cut, room) in slice {
                let members = cut.offsets.iter().filter_map(|offset| found.remove(offset)).collect();
                let is_condemned = self.isolation.as_ref().is_some_and(|it| it.condemned() == Some(cut.offsets[0]));
                let arrival = self.start_cut(cut, members, room).await;
                arrivals.send(arrival).await.map_err(|_| PartitionError::Closed)?;
                if is_condemned {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Takes the first of the `cuts`, and as many more as have room with it.
    async fn hold_slice(&self, cuts: &mut VecDeque<Cut>) -> Vec<(Cut, Room)> {
        let (partition, looked_up_bytes) = (self.input.id().index, self.stage.enricher.expected_bytes());
        let charge =
            |cut: &Cut| Charge::of(partition, 2 * cut.bytes + MEMBER_BYTES * cut.offsets.len() + looked_up_bytes);
        let totals = cuts.iter().skip(1).scan(0, |total, cut| {
            *total += charge(cut).bytes;
            Some(*total).filter(|&total| total <= SLICE_BYTES)
        });
        let more_bytes = totals.last().unwrap_or(0);
        let mut room = self.stage.budget.hold_with_more(charge(&cuts[0]), more_bytes).await;
        let mut next = || {
            let share = room.split(charge(cuts.front()?).bytes as usize)?;
            Some((cuts.pop_front()?, share))
        };
        std::iter::from_fn(&mut next).collect()
    }

    async fn fetch(&self, mut wanted: Vec<Offset>) -> Result<HashMap<Offset, Member>, IntakeError> {
        wanted.sort_unstable();
        let mut found = HashMap::with_capacity(wanted.len());
        while let Some(&from) = wanted.get(found.len()) {
            let Read::Batches(batches) = self.read(from).await? else { return Err(IntakeError::Vanished(from)) };
            let until = batches.last().map_or(from, Batch::next_offset);
            let due = wanted[found.len()..wanted.partition_point(|&offset| offset < until)].to_vec();
            let (intake, expected) = (self.clone(), found.len() + due.len());
            found.extend(workshop::run(move || intake.pick(&batches, &due)).await?);
            if found.len() < expected {
                return Err(IntakeError::Vanished(from));
            }
        }
        Ok(found)
    }

    fn pick(&self, batches: &[Batch], mut due: &[Offset]) -> Result<Vec<(Offset, Member)>, BatchError> {
        let mut picked = Vec::new();
        for batch in batches {
            let mut records = batch.records();
            while let Some(&offset) = due.first().filter(|&&offset| offset < batch.next_offset()) {
                let Some(mut record) = records.next().transpose()? else { break };
                if record.offset == offset {
                    detach(&mut record);
                    picked.extend(self.identify(&mut record).map(|id| (offset, (id, record))));
                    due = &due[1..];
                }
            }
        }
        Ok(picked)
    }

    /// In an isolation, it arrives only once its outcome is known.
    async fn start_cut(&self, mut cut: Cut, members: Vec<Member>, room: Room) -> Arrival {
        let Some(isolation) = self.isolation.as_ref().filter(|_| cut.verdict.is_ok()) else {
            return self.set_cut_off(cut, members, room).await;
        };
        // Windows close out of the order of their offsets, so the others cannot wait for one that is condemned.
        let solitude = match isolation.condemned().is_none_or(|offset| offset == cut.offsets[0]) {
            true => isolation.seclude(cut.offsets[0]).await.map_err(|verdict| cut.verdict = Err(verdict)).ok(),
            false => None,
        };
        let _waiver = self.stage.gate.waive_limits();
        let mut arrival = self.set_cut_off(cut, members, room).await;
        if let Arrival::Cut { outcome, .. } = &mut arrival {
            *outcome = future::ready(outcome.as_mut().await).boxed();
        }
        solitude.into_iter().for_each(|solitude| solitude.finish());
        arrival
    }

    /// The last record stands for all.
    async fn set_cut_off(&self, Cut { offsets, verdict, .. }: Cut, members: Vec<Member>, mut room: Room) -> Arrival {
        let (stage, read) = (self.stage.clone(), Instant::now());
        let (prepared, mut members) = match verdict {
            Err(failure) => (Err(failure), members),
            Ok(window) => {
                let stage = stage.clone();
                let prepare = move || {
                    let placed = members.iter().map(|(id, record)| (id.offset, record));
                    let background = workshop::contain(|| windows::background(&stage.recipe, &window, placed));
                    (background.map(|background| (window, background)), members)
                };
                workshop::run(prepare).await
            }
        };
        let (id, mut record) = members.pop().expect("a cut has records");
        let (key, time_ms, no_room) = (record.key.clone(), record.timestamp, none_of(&mut room));
        let (fate, background) = match prepared {
            Err(failure) => (Fate::Failed(failure), Background::default()),
            Ok((window, background)) => {
                // A deadline counts from here.
                record.timestamp = window.end_ms;
                (Fate::Waiting { claim: window.claim, grown_bytes: 0 }, background)
            }
        };
        let mut errand = Errand::begin(stage.clone(), id, record, Timeline::prepared_since(read), room);
        errand.background = background;
        let first = offsets[0];
        let pack = move |mut held: Held| {
            let letters = failure_of(&held).map_or_else(Vec::new, |failure| {
                stamp(&mut held, time_ms);
                dead_letters(&stage, members, &failure, no_room)
            });
            Parcel { held, window: Some(Box::new(Company { offsets, letters })) }
        };
        let outcome = self.set_off(errand, fate).map_ok(|held| held.map(pack)).boxed();
        // Records without a key share windows, so they are ordered too.
        Arrival::Cut { first, origin: id.partition, key: key.unwrap_or_default(), outcome }
    }
}

fn failure_of(held: &Held) -> Option<Failure> {
    let kind = held.outcome.failure?;
    let header = held.outcome.headers.iter().rfind(|header| header.key == ERROR_MESSAGE_HEADER)?;
    Some(Failure::new(kind, String::from_utf8_lossy(header.value.as_deref()?)))
}

/// None blames a model, which has failed on one request, however many records that was for.
fn dead_letters(stage: &Arc<Stage>, members: Vec<Member>, failure: &Failure, mut room: Room) -> Vec<Held> {
    let fail = |(id, record): Member| {
        let (time_ms, timeline) = (record.timestamp, Timeline::prepared_since(Instant::now()));
        let mut letter = Errand::begin(stage.clone(), id, record, timeline, none_of(&mut room)).fail(failure.clone());
        stamp(&mut letter, time_ms);
        letter
    };
    members.into_iter().map(fail).collect()
}

fn stamp(letter: &mut Held, time_ms: i64) {
    letter.outcome.headers.push(Header { key: TIMESTAMP_HEADER.into(), value: Some(time_ms.to_string().into()) });
}

/// The last record holds all of a window's room.
fn none_of(room: &mut Room) -> Room {
    room.split(0).expect("any room has that much")
}
