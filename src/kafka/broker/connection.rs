//! One client's connection: one loop reads requests ahead, and another answers them in order.
//!
//! Consecutive Produce requests overlap. Each is handed to its partitions as soon as its turn comes, so that they
//! share syncs, and is answered once it has committed. Any other request runs alone, after everything before it has
//! been answered. So a client sees the effects of its requests in the order in which it sent them, and a slow reader
//! holds one response at most.

use std::pin::pin;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::budget::{Allowance, OWN_BYTES, Reservation};
use super::call::{Call, CallError, Reply};
use super::hints::Hints;
use super::order::Order;
use super::produce::{self, Batches};
use super::{Broker, Visit};
use crate::kafka::messages::{Api, ProduceRequest, ProducedPartition};
use crate::kafka::wire::{ErrorCode, FrameError, IncomingFrame};

/// Requests read but not begun.
const QUEUED_REQUESTS_MAX: usize = 64;
/// Produce requests begun but not answered.
const OVERLAPPING_REQUESTS_MAX: usize = 256;
/// A Produce request that names more partitions is answered before the next one is decoded.
const OVERLAPPING_PARTITIONS_MAX: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("a Produce request with acks=0 failed with {0:?}, and there is no other way to tell the client")]
    Unacknowledged(ErrorCode),
}

struct Received {
    frame: Bytes,
    reservation: Reservation,
}

/// Runs until the client or the node ends the connection, and every request that was read has been carried out.
pub async fn serve(broker: &Broker, mut socket: TcpStream, stop: &CancellationToken) -> Result<(), ConnectionError> {
    socket.set_nodelay(true).map_err(FrameError::Io)?;
    let reached = socket.local_addr().map_err(FrameError::Io)?;
    let client = socket.peer_addr().map_err(FrameError::Io)?.ip().to_canonical();
    let visit = Visit {
        address: broker.address_for(reached),
        client,
        pass: broker.auth.anonymous(client),
        leaving: stop.child_token(),
    };
    let (input, output) = socket.split();
    let (queue, requests) = mpsc::channel(QUEUED_REQUESTS_MAX);

    let responder =
        Responder { broker, visit: &visit, output, producing: FuturesOrdered::new(), order: Order::default() };
    let mut responding = pin!(responder.run(requests));
    let read = tokio::select! {
        read = stop.run_until_cancelled(read_ahead(input, broker.budget.allowance(), queue)) => read,
        answered = &mut responding => return answered,
    };
    // What is queued still runs: a producer with acks=0 may close right after its last request.
    visit.leaving.cancel();
    responding.await?;
    Ok(read.unwrap_or(Ok(()))?)
}

async fn read_ahead(
    input: ReadHalf<'_>,
    allowance: Allowance,
    queue: mpsc::Sender<Received>,
) -> Result<(), FrameError> {
    let mut input = BufReader::new(input);
    while let Some(mut incoming) = IncomingFrame::begin(&mut input).await? {
        if incoming.size() > OWN_BYTES {
            // A size alone must not reserve what other connections could use.
            incoming.fill(&mut input, OWN_BYTES).await?;
        }
        let reservation = allowance.reserve(incoming.size()).await;
        let frame = incoming.finish(&mut input).await?;
        if queue.send(Received { frame, reservation }).await.is_err() {
            break;
        }
    }
    Ok(())
}

struct Responder<'a> {
    broker: &'a Broker,
    visit: &'a Visit,
    output: WriteHalf<'a>,
    producing: FuturesOrdered<BoxFuture<'static, Produced>>,
    order: Order,
}

struct Produced {
    call: Call,
    batches: Batches<ProducedPartition>,
    /// False with `acks=0`.
    wanted: bool,
}

impl Responder<'_> {
    async fn run(mut self, mut requests: mpsc::Receiver<Received>) -> Result<(), ConnectionError> {
        loop {
            tokio::select! {
                biased;
                Some(produced) = self.producing.next() => self.acknowledge(produced).await?,
                received = requests.recv(), if self.producing.len() < OVERLAPPING_REQUESTS_MAX => match received {
                    Some(received) => self.begin(received).await?,
                    None => return self.finish_producing().await,
                },
            }
        }
    }

    async fn begin(&mut self, Received { frame, reservation }: Received) -> Result<(), ConnectionError> {
        self.broker.metrics.received_bytes.inc_by(frame.len() as u64);
        let call = Call::parse(frame)?;
        self.broker.metrics.count_request(call.api);
        if call.api == Api::Produce {
            return self.begin_produce(call, reservation).await;
        }
        self.finish_producing().await?;
        let reply = self.broker.answer(call, self.visit).await?;
        self.send(reply).await
    }

    async fn begin_produce(&mut self, mut call: Call, reservation: Reservation) -> Result<(), ConnectionError> {
        let request: ProduceRequest = call.decode()?;
        let wanted = request.acks != 0;
        let named: usize = request.topics.iter().map(|topic| topic.partitions.len().max(1)).sum();
        let Broker { directory, validator, .. } = self.broker;
        let appending = produce::begin(directory, validator, &self.order, request, call.version).await;
        let may_overlap = appending.may_overlap && named <= OVERLAPPING_PARTITIONS_MAX;
        let produced = async move {
            let batches = appending.finish().await;
            drop(reservation);
            Produced { call: call.without_body(), batches, wanted }
        };
        self.producing.push_back(produced.boxed());
        if may_overlap { Ok(()) } else { self.finish_producing().await }
    }

    async fn finish_producing(&mut self) -> Result<(), ConnectionError> {
        while let Some(produced) = self.producing.next().await {
            self.acknowledge(produced).await?;
        }
        Ok(())
    }

    async fn acknowledge(&mut self, Produced { call, batches, wanted }: Produced) -> Result<(), ConnectionError> {
        let mut response = batches.respond(&mut self.order);
        Hints::new(&self.broker.directory, &self.visit.address).add_to_produce(&mut response, call.version);
        let reply = call.reply(&response);
        if wanted {
            return self.send(reply).await;
        }
        self.broker.metrics.count_outcome(reply.api, reply.error);
        if reply.error == ErrorCode::NONE { Ok(()) } else { Err(ConnectionError::Unacknowledged(reply.error)) }
    }

    async fn send(&mut self, reply: Reply) -> Result<(), ConnectionError> {
        self.broker.metrics.count_outcome(reply.api, reply.error);
        reply.frame.write_to(&mut self.output).await?;
        self.broker.metrics.sent_bytes.inc_by(reply.frame.size() as u64);
        drop(reply.loan);
        Ok(())
    }
}
