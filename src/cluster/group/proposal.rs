//! What is proposed to a group, and how its proposer learns the outcome.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use fatwood_storage::Offset;
use fatwood_storage::batch::{Batch, BatchError};
use openraft::raft::ClientWriteResult;
use openraft::raft::responder::Responder;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{GroupError, Types};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "Plain", into = "Plain")]
pub struct Proposal {
    /// For the state machine to read.
    pub command: Bytes,
    /// A batch, and its base offset, which must be the offset that follows the log's last record.
    pub records: Option<(Offset, Batch)>,
}

impl Proposal {
    pub fn batch(&self) -> Option<&Batch> {
        self.records.as_ref().map(|(_, batch)| batch)
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.command.len() + self.batch().map_or(0, |batch| batch.bytes().len())
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.size_bytes())
    }
}

/// openraft asks that a proposal can be serialised. This is not how one is stored or sent.
type Plain = (Bytes, Option<(Offset, Bytes)>);

impl From<Proposal> for Plain {
    fn from(proposal: Proposal) -> Plain {
        (proposal.command, proposal.records.map(|(base_offset, batch)| (base_offset, batch.bytes().clone())))
    }
}

impl TryFrom<Plain> for Proposal {
    type Error = BatchError;

    fn try_from((command, records): Plain) -> Result<Proposal, BatchError> {
        let records = records.map(|(base_offset, bytes)| Batch::validate(bytes).map(|batch| (base_offset, batch)));
        Ok(Proposal { command, records: records.transpose()? })
    }
}

/// Completes when a proposal has been committed and applied. After an error it may yet commit, or never.
pub struct Commit(oneshot::Receiver<ClientWriteResult<Types>>);

/// Unlike openraft's own responders, it takes it as normal that no one is listening any more.
pub(super) struct Committer<T>(oneshot::Sender<T>);

impl Commit {
    pub(super) fn pair() -> (Committer<ClientWriteResult<Types>>, Commit) {
        let (sender, receiver) = oneshot::channel();
        (Committer(sender), Commit(receiver))
    }
}

impl Future for Commit {
    type Output = Result<(), GroupError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|outcome| match outcome {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(_)) => Err(GroupError::NotLeader),
            Err(_) => Err(GroupError::Stopped),
        })
    }
}

impl<T: Send + 'static> Responder<Types, T> for Committer<T> {
    fn on_complete(self, outcome: T) {
        drop(self.0.send(outcome));
    }
}
