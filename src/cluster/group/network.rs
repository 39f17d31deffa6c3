//! Raft's messages over [`Peers`](crate::cluster::peers::Peers). Appends are streamed: a leader sends the next without
//! waiting for the answer to the last.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use fatwood_storage::Offset;
use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse};
use openraft::raft::{TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse};
use openraft::{EmptyNode, RaftNetworkFactory};
use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use super::election::Vote;
use super::format::{self, Checkpoint, Contents, Position, StoredVote};
use super::{Ballot, Groups, LogId, Types, wire};
use crate::cluster::peers::{Channel, Inbound, Lane, PeerError};
use crate::cluster::{GroupId, NodeId};

const SERVICE: &str = "raft.append";
/// Appends that are sent and not yet answered.
const WINDOW: usize = 16;
/// While an attempt waits for a silent node, Raft keeps the entries for it. So it gives up now and then.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Network {
    pub id: GroupId,
    pub groups: Groups,
}

#[derive(Clone)]
pub(super) struct Link {
    pub id: GroupId,
    pub groups: Groups,
    pub to: NodeId,
    lane: Lane,
}

/// Its entries are the message's tail.
#[derive(Serialize, Deserialize)]
struct Append {
    vote: StoredVote,
    previous: Option<Position>,
    committed: Option<Position>,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Matched(Option<Position>),
    Conflict(Position),
    HigherVote(StoredVote),
    /// Every append has been answered. Without this, the end of the stream is a failure.
    Done,
}

type Request = AppendEntriesRequest<Types>;
type Outcome = Result<AppendResult<Types>, PeerError>;

pub(super) fn unreachable(reason: impl ToString) -> Unreachable<Types> {
    Unreachable::from_string(reason.to_string())
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, to: NodeId, _: &EmptyNode) -> Link {
        Link { id: self.id, groups: self.groups.clone(), to, lane: Lane::Data }
    }

    async fn new_heartbeat_client(&mut self, to: NodeId, node: &EmptyNode) -> Link {
        Link { lane: Lane::Control, ..self.new_client(to, node).await }
    }
}

impl Link {
    /// Waits until the node answers and has opened its partitions.
    pub async fn await_presence(&self) -> Result<(), PeerError> {
        let is_open = |partitions| self.id == GroupId::Metadata || partitions > 0;
        let present = self.groups.0.view.wait_for(|picture| is_open(picture.heard(self.to)?.partitions).then_some(()));
        timeout(ABSENCE_PATIENCE, present).await.map_err(PeerError::broken)
    }

    /// One outcome for each request, up to the first that is not a match.
    pub fn append<'a>(&'a self, requests: impl Stream<Item = Request> + Send + 'a) -> BoxStream<'a, Outcome> {
        let (report, mut outcomes) = mpsc::channel(WINDOW);
        let exchange = async move {
            if let Err(error) = self.exchange(requests, &report).await {
                drop(report.send(Err(error)).await);
            }
        };
        let exchange = exchange.into_stream().filter_map(|()| future::ready(None));
        stream::select(exchange, stream::poll_fn(move |context| outcomes.poll_recv(context))).boxed()
    }

    async fn exchange(
        &self,
        requests: impl Stream<Item = Request>,
        report: &mpsc::Sender<Outcome>,
    ) -> Result<(), PeerError> {
        self.await_presence().await?;
        // An idle group keeps no stream open to a node that it has nothing to tell.
        let mut requests = pin!(requests);
        let Some(first) = requests.next().await else { return Ok(()) };
        let Channel { mut outbound, mut inbound } =
            self.groups.0.peers.open(self.to, SERVICE, self.lane, &self.id).await?;
        let window = Semaphore::new(WINDOW);
        let send = async {
            let mut next = Some(first);
            while let Some((head, tail)) = next.map(encode) {
                // After a failure, the replies say why.
                outbound.send(&head, tail).await.ok()?;
                window.acquire().await.ok()?.forget();
                next = requests.next().await;
            }
            outbound.finish();
            Some(())
        };
        let receive = async {
            loop {
                let outcome = match inbound.receive().await?.0 {
                    Reply::Matched(last) => Ok(last.map(LogId::from)),
                    Reply::Conflict(at)
                        if self.groups.get(self.id).is_some_and(|group| group.note_conflict(self.to, at.into())) =>
                    {
                        return Err(PeerError::broken("it has lost entries"));
                    }
                    Reply::Conflict(at) => Err(AppendError::Conflict { log_id: at.into(), hint: None }),
                    Reply::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
                    Reply::Done => return Ok(()),
                };
                window.add_permits(1);
                let is_last = outcome.is_err();
                if report.send(Ok(outcome)).await.is_err() || is_last {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            ended = receive => ended,
            ended = send.then(|_| future::pending()) => ended,
        }
    }
}

fn encode(request: Request) -> (Append, Vec<Bytes>) {
    let (previous, committed) = (request.prev_log_id.map(Position::from), request.leader_commit.map(Position::from));
    // The offset of an entry without records is the follower's to fill in.
    let entries = format::encode_entries(request.entries, Offset::ZERO);
    (Append { vote: request.vote.into(), previous, committed }, wire::pack(&entries))
}

async fn decode_next((mut inbound, groups): (Inbound, Groups)) -> Option<(Request, (Inbound, Groups))> {
    let (Append { vote, previous, committed }, tail) = inbound.receive().await.ok()?;
    let entries = wire::unpack(tail).ok()?;
    groups.make_room(&entries).await.ok()?;
    let entries = entries.into_iter().map(format::decode_entry).collect::<Result<_, _>>();
    let entries = entries.inspect_err(|error| tracing::error!("{error}")).ok()?;
    let (prev_log_id, leader_commit) = (previous.map(LogId::from), committed.map(LogId::from));
    Some((Request { vote: vote.into(), prev_log_id, entries, leader_commit }, (inbound, groups)))
}

impl Groups {
    pub(super) fn serve_appends(&self) {
        let groups = self.clone();
        self.0.peers.accept(SERVICE, move |_, channel| groups.clone().follow(channel));
    }

    async fn follow(self, Channel { mut outbound, mut inbound }: Channel) -> Result<(), PeerError> {
        let Some(group) = self.get(inbound.receive().await?.0) else { return Ok(()) };
        let mut outcomes = pin!(group.raft.stream_append(stream::unfold((inbound, self), decode_next)));
        // A stream may idle for days, and must not keep a deleted group's files open.
        drop(group);
        while let Some(outcome) = outcomes.next().await {
            let reply = match outcome.map_err(PeerError::broken)? {
                Ok(last) => Reply::Matched(last.map(Position::from)),
                Err(AppendError::Conflict { log_id, .. }) => Reply::Conflict(log_id.into()),
                Err(AppendError::HigherVote(vote)) => Reply::HigherVote(vote.into()),
            };
            outbound.send(&reply, Vec::new()).await?;
        }
        outbound.send(&Reply::Done, Vec::new()).await
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Answer<BoxStream<'s, Answer<AppendResult<Types>>>>>
    where
        S: Stream<Item = Request> + Send + Unpin + 'static,
    {
        let outcomes = self.append(requests).map(|outcome| outcome.map_err(|error| unreachable(error).into()));
        future::ok(outcomes.boxed()).boxed()
    }
}

impl NetVote<Types> for Link {
    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        let request = Vote { group: self.id, vote: request.vote.into(), last: request.last_log_id.map(Position::from) };
        let voted = self.groups.0.peers.call(self.to, request).await.map_err(unreachable)?;
        let voted = voted.ok_or_else(|| unreachable("it has no replica"))?;
        Ok(VoteResponse::new(Ballot::from(voted.vote), voted.last.map(LogId::from), voted.granted))
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = Contents;

    async fn full_snapshot(
        &mut self,
        vote: Ballot,
        checkpoint: Checkpoint,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            copied = self.copy(vote, checkpoint) => Ok(SnapshotResponse::new(copied.map_err(unreachable)?)),
        }
    }
}

impl NetTransferLeader<Types> for Link {
    /// openraft's own transfer cannot be called off if the heir fails, so `Group::hand_over` does the job.
    async fn transfer_leader(
        &mut self,
        _: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Err(unreachable("leaders hand over by themselves").into())
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}
