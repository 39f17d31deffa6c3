//! Pushing, at least once: a watermark passes only what the far side has acknowledged.
//!
//! Three steps overlap. One load is read and filtered while the last is delivered, and the watermarks follow behind.

mod delivery;
mod lane;
mod load;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fatwood_storage::Offset;
use futures::future::{select_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use self::delivery::Delivery;
use self::load::{Load, Loader, Mark};
use super::fault::Fault;
use super::pace::Pace;
use super::shift::Shift;
use crate::manifest::Direction;
use crate::partition::orders::{ClaimInput, Order};

/// Each move of a watermark is a sync.
const ADVANCE_PAUSE: Duration = Duration::from_millis(100);
const LOADS_UNNOTED_MAX: usize = 256;

struct Push<'a> {
    shift: &'a Shift<'a>,
    pace: Mutex<Pace>,
}

pub async fn work(shift: &Shift<'_>) -> Result<(), Fault> {
    let begin = async { Ok::<_, Fault>((find_starts(shift).await?, shift.await_far(Delivery::open(shift)).await?)) };
    let Some(begun) = shift.ending.run_until_cancelled(begin).await else { return Ok(()) };
    let ((starts, delivery), push) = (begun?, Push { shift, pace: Mutex::new(Pace::FIRST) });
    let ((loads, loaded), (marks, marked)) = (mpsc::channel(1), mpsc::channel(LOADS_UNNOTED_MAX));
    // A step that ends closes its channels. The later ones then finish what they have.
    let ends = tokio::join!(push.read(starts, loads), push.deliver(delivery, loaded, marks), push.advance(marked));
    ends.1.and(ends.2).and(ends.0)
}

async fn find_starts(shift: &Shift<'_>) -> Result<Vec<Offset>, Fault> {
    let Shift { crew, flow, led, .. } = shift;
    if led.iter().any(|(partition, _)| partition.progress(flow.id).is_none()) {
        crew.confirm_current().await?;
    }
    let mut starts = Vec::new();
    for (partition, _) in led {
        let index = partition.id().index;
        drop(ClaimInput { pipeline: flow.id, start: crew.mirror.start_of(flow, index) }.carry_out(partition).await);
        let (watermark, start) =
            (partition.progress(flow.id).ok_or(Fault::Outdated)?.watermark, partition.start_offset());
        // This replica's retention may have been ahead of the leader's when the mirror was made.
        if watermark < start {
            partition.note_pushed(flow.id, start, 0).await?;
            crew.board.tell_loss(flow, index, (start - watermark) as u64);
        }
        starts.push(watermark.max(start));
    }
    Ok(starts)
}

impl Push<'_> {
    async fn read(&self, starts: Vec<Offset>, loads: mpsc::Sender<(Load, OwnedSemaphorePermit)>) -> Result<(), Fault> {
        let Shift { crew, led, ending, .. } = self.shift;
        let mut loader = Loader::new(self.shift, starts)?;
        if loader.behind().is_empty() {
            self.shift.note_well();
        }
        loop {
            let ready = async {
                let slot = loads.reserve().await.map_err(|_| Fault::Outdated)?;
                let news =
                    led.iter().zip(&loader.nexts).map(|((partition, _), &next)| Box::pin(partition.await_stable(next)));
                let news = select_all(Vec::from_iter(news));
                news.await.0?;
                let pace = *self.pace.lock();
                Ok::<_, Fault>((slot, pace, crew.reserve(Direction::Push, pace.0).await))
            };
            let (slot, pace, room) = tokio::select! {
                biased;
                () = ending.cancelled() => return Ok(()),
                () = loads.closed() => return Ok(()),
                ready = ready => ready?,
            };
            slot.send((loader.load(pace).await?, room));
        }
    }

    async fn deliver(
        &self,
        delivery: Delivery,
        mut loaded: mpsc::Receiver<(Load, OwnedSemaphorePermit)>,
        marks: mpsc::Sender<Vec<Mark>>,
    ) -> Result<(), Fault> {
        let shift = self.shift;
        loop {
            let (mut load, _room) = tokio::select! {
                biased;
                () = shift.ending.cancelled() => return Ok(()),
                () = marks.closed() => return Ok(()),
                next = loaded.recv() => match next {
                    Some(next) => next,
                    None => return Ok(()),
                },
            };
            shift.crew.check_current()?;
            if shift.led.iter().any(|(partition, term)| partition.serving() != Some(*term)) {
                return Err(Fault::Outdated);
            }
            let began = Instant::now();
            load.letters.extend(shift.await_far(delivery.send(load.parcels)).await?);
            self.adapt(load.bytes, began.elapsed());
            shift.post(load.letters).await?;
            shift.note_well();
            drop(marks.send(load.marks).await);
        }
    }

    fn adapt(&self, bytes: usize, took: Duration) {
        let mut pace = self.pace.lock();
        *pace = pace.after(bytes, took);
    }

    async fn advance(&self, mut marked: mpsc::Receiver<Vec<Mark>>) -> Result<(), Fault> {
        let (Shift { flow, led, ending, .. }, mut loads) = (self.shift, Vec::new());
        while marked.recv_many(&mut loads, LOADS_UNNOTED_MAX).await > 0 {
            let mut latest = BTreeMap::<usize, (Offset, u64)>::new();
            for Mark { place, next, dropped } in loads.drain(..).flatten() {
                let sum = latest.entry(place).or_default();
                *sum = (next, sum.1 + dropped);
            }
            let notes =
                latest.into_iter().map(|(place, (next, dropped))| led[place].0.note_pushed(flow.id, next, dropped));
            let notes = Vec::from_iter(notes);
            try_join_all(notes).await?;
            ending.run_until_cancelled(tokio::time::sleep(ADVANCE_PAUSE)).await;
        }
        Ok(())
    }
}
