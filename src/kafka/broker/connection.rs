//! One client's connection: after the login, one loop reads requests ahead, and another answers them in order.
//!
//! Consecutive Produce requests overlap. Each is handed to its partitions as soon as its turn comes, so that they
//! share syncs, and is answered once it has committed. Any other request runs alone, after everything before it has
//! been answered. So a client sees the effects of its requests in the order in which it sent them, and a slow reader
//! holds one response at most.

use std::net::IpAddr;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::budget::{Allowance, OWN_BYTES, Reservation};
use super::call::Call;
use super::hints::Hints;
use super::line::{self, ConnectionError, Input, Output};
use super::login::{Login, Welcome};
use super::order::Order;
use super::produce::{self, Batches};
use super::{Broker, Visit, throttle};
use crate::auth::Flow;
use crate::coordinator::Line;
use crate::kafka::messages::{Api, ProduceRequest, ProducedPartition};
use crate::kafka::wire::{ErrorCode, FrameError, IncomingFrame};
use crate::tls::Accepted;

/// Requests read but not begun.
const QUEUED_REQUESTS_MAX: usize = 64;
/// Produce requests begun but not answered.
const OVERLAPPING_REQUESTS_MAX: usize = 256;
/// A Produce request that names more partitions is answered before the next one is decoded.
const OVERLAPPING_PARTITIONS_MAX: usize = 256;

struct Received {
    frame: Bytes,
    reservation: Reservation,
}

/// Runs until the client or the node ends the connection, and every request that was read has been carried out.
pub async fn serve(
    broker: &Broker,
    socket: TcpStream,
    client: IpAddr,
    stop: &CancellationToken,
) -> Result<(), ConnectionError> {
    socket.set_nodelay(true).map_err(FrameError::Io)?;
    let address = broker.address_for(socket.local_addr().map_err(FrameError::Io)?);
    let line = Line::connected_now();
    // Boxed, since TLS would otherwise make every connection's task large for as long as it lasts.
    let entered = stop.run_until_cancelled(Box::pin(enter(broker, socket, client))).await;
    let Some((input, output, Welcome { pass, first })) = entered.transpose()?.flatten() else { return Ok(()) };
    let visit = Visit { address, client, pass, line, leaving: stop.child_token() };
    let (queue, requests) = mpsc::channel(QUEUED_REQUESTS_MAX);

    let responder =
        Responder { broker, visit: &visit, output, producing: FuturesOrdered::new(), order: Order::default() };
    let mut responding = pin!(responder.run(requests));
    let read = tokio::select! {
        read = stop.run_until_cancelled(read_ahead(input, first, broker.budget.allowance(), queue)) => read,
        answered = &mut responding => return answered,
    };
    // What is queued still runs: a producer with acks=0 may close right after its last request.
    visit.leaving.cancel();
    responding.await?;
    Ok(read.unwrap_or(Ok(()))?)
}

/// TLS and then SASL, as far as the client needs them. `None` if it leaves, or TLS fails.
async fn enter(
    broker: &Broker,
    socket: TcpStream,
    client: IpAddr,
) -> Result<Option<(Input, Output, Welcome)>, ConnectionError> {
    let Broker { auth, tls, limits, .. } = broker;
    let deadline = Instant::now() + limits.login;
    let accepted =
        timeout_at(deadline, tls.accept(socket)).await.map_err(|_| ConnectionError::SlowLogin(limits.login))?;
    let Some(Accepted { stream, name }) = accepted else { return Ok(None) };
    let pass = name.map_or_else(|| auth.anonymous(client), |name| auth.certificate(&name, client));
    let (mut input, mut output) = line::split(stream);
    let welcome = Login { broker, input: &mut input, output: &mut output, client, pass, deadline }.run().await?;
    Ok(welcome.map(|welcome| (input, output, welcome)))
}

async fn read_ahead(
    mut input: Input,
    mut begun: Option<IncomingFrame>,
    allowance: Allowance,
    queue: mpsc::Sender<Received>,
) -> Result<(), FrameError> {
    while let Some(mut incoming) = if begun.is_some() { begun.take() } else { IncomingFrame::begin(&mut input).await? }
    {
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
    output: Output,
    producing: FuturesOrdered<BoxFuture<'static, Produced>>,
    order: Order,
}

struct Produced {
    call: Call,
    batches: Batches<ProducedPartition>,
    /// False with `acks=0`.
    wanted: bool,
    /// How long its user must wait before it sends more.
    delay: Duration,
}

impl Responder<'_> {
    async fn run(mut self, mut requests: mpsc::Receiver<Received>) -> Result<(), ConnectionError> {
        let mut idle = pin!(sleep(self.broker.limits.idle));
        loop {
            tokio::select! {
                biased;
                Some(produced) = self.producing.next() => self.acknowledge(produced).await?,
                received = requests.recv(), if self.producing.len() < OVERLAPPING_REQUESTS_MAX => match received {
                    Some(received) => self.begin(received).await?,
                    None => return self.finish_producing().await,
                },
                () = &mut idle, if self.producing.is_empty() => return Err(ConnectionError::Idle),
            }
            idle.as_mut().reset(Instant::now() + self.broker.limits.idle);
        }
    }

    async fn begin(&mut self, Received { frame, reservation }: Received) -> Result<(), ConnectionError> {
        let bytes = frame.len();
        let call = self.broker.receive(frame)?;
        if call.api == Api::Produce {
            return self.begin_produce(call, bytes, reservation).await;
        }
        self.finish_producing().await?;
        self.check_pass().await?;
        let reply = self.broker.answer(call, self.visit).await?;
        // Refusals for want of a pass would look final to the client. But whoever makes the first user must hear so.
        if reply.api != Api::AlterUserScramCredentials {
            self.check_pass().await?;
        }
        self.output.send(self.broker, reply).await
    }

    /// What was stored before the pass lapsed is still acknowledged, or the client would send it again.
    async fn check_pass(&mut self) -> Result<(), ConnectionError> {
        if self.visit.pass.is_valid() {
            return Ok(());
        }
        self.finish_producing().await?;
        Err(ConnectionError::Lapsed)
    }

    /// Holds a Produce request back while its user is over quota.
    async fn await_quota(&mut self, wanted: bool) -> Result<(), ConnectionError> {
        let Visit { pass, leaving, .. } = self.visit;
        let delay = pass.delay(Flow::Produce);
        if delay.is_zero() {
            return Ok(());
        }
        self.finish_producing().await?;
        tokio::select! {
            () = throttle::wait(pass, Flow::Produce, delay) => Ok(()),
            // The client has given up on the answer, and will send the records again.
            () = leaving.cancelled(), if wanted => Err(ConnectionError::Abandoned),
        }
    }

    async fn begin_produce(
        &mut self,
        mut call: Call,
        bytes: usize,
        reservation: Reservation,
    ) -> Result<(), ConnectionError> {
        let request: ProduceRequest = call.decode()?;
        let wanted = request.acks != 0;
        self.await_quota(wanted).await?;
        self.check_pass().await?;
        let pass = &self.visit.pass;
        let delay = pass.charge(Flow::Produce, bytes);
        let named: usize = request.topics.iter().map(|topic| topic.partitions.len().max(1)).sum();
        let appending = produce::begin(self.broker, &self.order, pass, request, call.version).await;
        let may_overlap = appending.may_overlap && named <= OVERLAPPING_PARTITIONS_MAX;
        let produced = async move {
            let batches = appending.finish().await;
            drop(reservation);
            Produced { call: call.without_body(), batches, wanted, delay }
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

    async fn acknowledge(
        &mut self,
        Produced { call, batches, wanted, delay }: Produced,
    ) -> Result<(), ConnectionError> {
        let mut response = batches.respond(&mut self.order);
        response.throttle_time_ms = throttle::time_ms(delay);
        Hints::new(&self.broker.directory, &self.visit.address).add_to_produce(&mut response, call.version);
        let reply = call.reply(&response);
        if wanted {
            return self.output.send(self.broker, reply).await;
        }
        self.broker.metrics.count_outcome(reply.api, reply.error);
        if reply.error == ErrorCode::NONE { Ok(()) } else { Err(ConnectionError::Unacknowledged(reply.error)) }
    }
}
