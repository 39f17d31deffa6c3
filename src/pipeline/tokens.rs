//! A pipeline's `token_output`: the chunks of each answer, as they are generated.

use fatwood_storage::batch::Record;

use super::failure::{FailureKind, Halt};
use super::outcome::OutcomeId;
use super::stage::Stage;
use crate::models::Listener;
use crate::partition::Epoch;

/// One record's chunks. Without a `token_output` it does nothing.
pub struct Stream;

impl Stream {
    /// `epoch` is that of the record's runner.
    pub fn open(_stage: &Stage, _id: OutcomeId, _record: &Record, _epoch: Epoch) -> Stream {
        Stream
    }

    /// Starts an attempt. There is no listener if its text must be checked before anyone reads it.
    pub fn begin(&mut self) -> Option<Listener> {
        None
    }

    pub fn attempt(&self) -> Option<u64> {
        None
    }

    /// Sends what is left of the text, or says why there is none, and waits until every chunk has committed.
    pub async fn close(self, _ending: Result<&str, FailureKind>) -> Result<(), Halt> {
        Ok(())
    }
}
