//! How far a runner's reading is ahead of its committed watermark. It counts records, since offsets may have gaps.

use std::collections::VecDeque;

use fatwood_storage::Offset;
use tokio::sync::{mpsc, watch};

use super::intake::Arrival;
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

    /// Waits until `offset` is within the span before it makes its arrival.
    pub async fn hand_on(
        &mut self,
        offset: Offset,
        arrival: impl Future<Output = Arrival>,
    ) -> Result<(), PartitionError> {
        let has_room = |&watermark: &Offset| self.ahead.len() < SPAN_RECORDS_MAX || watermark > self.ahead[0];
        let watermark = *self.watermark.wait_for(has_room).await.map_err(|_| PartitionError::Closed)?;
        while self.ahead.pop_front_if(|oldest| *oldest < watermark).is_some() {}
        self.ahead.push_back(offset);
        self.arrivals.send(arrival.await).await.map_err(|_| PartitionError::Closed)
    }
}
