//! What enters the log of a pipeline's input when its windows close.

use super::Sequencer;
use crate::cluster::catalog::PipelineId;
use crate::partition::state::{Closings, Command};
use crate::partition::{Closing, Epoch, PartitionError};

impl Sequencer {
    pub fn closings(&self, pipeline: PipelineId, epoch: Epoch) -> Result<Vec<Closing>, PartitionError> {
        self.state.inputs.check(pipeline, epoch)?;
        Ok(self.state.closings.get(&pipeline).map(Closings::to_vec).unwrap_or_default())
    }

    pub fn close_windows(
        &mut self,
        pipeline: PipelineId,
        epoch: Epoch,
        closings: Vec<Closing>,
    ) -> Result<(), PartitionError> {
        self.state.inputs.check(pipeline, epoch)?;
        self.sequence(Command::WindowsClosed { pipeline, closings }, None);
        Ok(())
    }

    /// The same, only if the log still ends where the closing begins. Gives whether that is in force.
    pub fn close_on_silence(
        &mut self,
        pipeline: PipelineId,
        epoch: Epoch,
        closing: Closing,
    ) -> Result<bool, PartitionError> {
        self.state.inputs.check(pipeline, epoch)?;
        if closing.from == self.state.end {
            self.sequence(Command::WindowsClosed { pipeline, closings: vec![closing] }, None);
        }
        Ok(self.state.closings.get(&pipeline).is_some_and(|closings| closings.covers(closing)))
    }
}
