//! How far a runner's reading is ahead of its committed watermark. It counts records, since offsets may have gaps.

use std::collections::VecDeque;

use fatwood_storage::Offset;
use tokio::sync::{mpsc, watch};

use super::Arrival;
use crate::partition::PartitionError;

/// This bounds the settled sets that sinks keep.
const SPAN_RECORDS_MAX: usize = 16_384;

pub struct Lead {
    watermark: watch::Receiver<Offset>,
    arrivals: mpsc::Sender<Arrival>,
    /// Those that were handed on, and that the watermark was not seen to pass.
    ahead: VecDeque<Offset>,
}

impl Lead {
    pub fn new(watermark: watch::Receiver<Offset>, arrivals: mpsc::Sender<Arrival>) -> Lead {
        Lead { watermark, arrivals, ahead: VecDeque::new() }
    }

    /// Until the span has room for that many more `records`. Cancel-safe.
    pub async fn await_room(&mut self, records: usize) -> Result<(), PartitionError> {
        if let Some(excess) = (self.ahead.len() + records).checked_sub(SPAN_RECORDS_MAX + 1) {
            let has_passed = |&watermark: &Offset| watermark > self.ahead[excess];
            self.watermark.wait_for(has_passed).await.map_err(|_| PartitionError::Closed)?;
        }
        Ok(())
    }

    /// Waits until `offset` is within the span before it makes its arrival.
    pub async fn hand_on(
        &mut self,
        offset: Offset,
        arrival: impl Future<Output = Arrival>,
    ) -> Result<(), PartitionError> {
        self.await_room(1).await?;
        let watermark = *self.watermark.borrow();
        while self.ahead.pop_front_if(|oldest| *oldest < watermark).is_some() {}
        self.ahead.push_back(offset);
        self.arrivals.send(arrival.await).await.map_err(|_| PartitionError::Closed)
    }
}
