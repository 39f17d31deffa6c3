//! The [orders](super::orders) with which a runner keeps its [closings](Closing) in its input. Each is fenced by the epoch.

use serde::{Deserialize, Serialize};

use super::orders::Order;
use super::{Closing, Epoch, OrderError, Partition};
use crate::cluster::catalog::PipelineId;

/// Asks for those of earlier runners, from the one that is in force at the watermark.
#[derive(Clone, Serialize, Deserialize)]
pub struct FindClosings {
    pub pipeline: PipelineId,
    pub epoch: Epoch,
}

impl Order for FindClosings {
    const NAME: &'static str = "order.find_closings";
    type Answer = Vec<Closing>;

    async fn carry_out(self, input: &Partition) -> Result<Vec<Closing>, OrderError> {
        Ok(input.writer().decide(move |sequencer| sequencer.closings(self.pipeline, self.epoch)).await?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CloseWindows {
    pub pipeline: PipelineId,
    pub epoch: Epoch,
    pub closings: Vec<Closing>,
}

impl Order for CloseWindows {
    const NAME: &'static str = "order.close_windows";
    type Answer = ();

    async fn carry_out(self, input: &Partition) -> Result<(), OrderError> {
        let CloseWindows { pipeline, epoch, closings } = self;
        Ok(input.writer().decide(move |sequencer| sequencer.close_windows(pipeline, epoch, closings)).await?)
    }
}

/// Only the leader knows that the partition is quiet: the runner's replica may just be behind. The answer is false if
/// the log has grown past the closing's offset.
#[derive(Clone, Serialize, Deserialize)]
pub struct CloseOnSilence {
    pub pipeline: PipelineId,
    pub epoch: Epoch,
    pub closing: Closing,
}

impl Order for CloseOnSilence {
    const NAME: &'static str = "order.close_on_silence";
    type Answer = bool;

    async fn carry_out(self, input: &Partition) -> Result<bool, OrderError> {
        let CloseOnSilence { pipeline, epoch, closing } = self;
        Ok(input.writer().decide(move |sequencer| sequencer.close_on_silence(pipeline, epoch, closing)).await?)
    }
}
