//! Serves the Kafka protocol: accepts connections, and routes each request to the module that answers it.

mod access;
mod budget;
mod call;
mod chart;
mod connection;
mod directory;
mod discovery;
mod fetch;
mod groups;
mod hints;
mod limits;
mod line;
mod login;
mod logs;
mod metrics;
mod offsets;
mod order;
mod produce;
mod refusal;
mod rights;
mod throttle;
mod topics;
mod transactions;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use self::budget::Budget;
use self::call::{Call, CallError, Reply};
use self::directory::Directory;
use self::hints::Hints;
pub use self::limits::Limits;
use self::limits::{Seat, Seats};
use self::line::ConnectionError;
use self::metrics::{Metrics, Reason};
use self::produce::Validator;
use super::messages::Api;
use super::wire::FrameError;
use crate::auth::{Auth, Pass};
use crate::cluster::Metadata;
use crate::coordinator::{Coordinator, Line};
use crate::manifest::HostPort;
use crate::partition::Partitions;
use crate::tls::Acceptor;

/// Accepting fails while the process is out of file descriptors, and trying again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// How long a stopping broker lets its connections finish the requests that they have read.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Broker {
    directory: Directory,
    coordinator: Coordinator,
    advertised: Option<HostPort>,
    auth: Auth,
    tls: Acceptor,
    limits: Limits,
    validator: Validator,
    budget: Budget,
    metrics: Metrics,
}

/// How clients come in.
pub struct Entrance {
    /// Where they are told to find this node. By default it is where each has reached it.
    pub advertised: Option<HostPort>,
    pub auth: Auth,
    pub tls: Acceptor,
    pub limits: Limits,
}

/// What a request's answer may depend on, of the connection that it came by.
struct Visit {
    /// Where this client is told to find the node.
    address: HostPort,
    client: IpAddr,
    pass: Pass,
    line: Line,
    /// Cancelled once the client has left or the node is stopping. It ends long waits.
    leaving: CancellationToken,
}

impl Broker {
    pub fn open(
        metadata: Metadata,
        partitions: Partitions,
        coordinator: Coordinator,
        Entrance { advertised, auth, tls, limits }: Entrance,
        registry: &mut Registry,
    ) -> Broker {
        Broker {
            auth,
            tls,
            limits: limits.feasible(),
            directory: Directory::new(metadata, partitions),
            coordinator,
            advertised,
            validator: Validator::new(),
            budget: Budget::new(),
            metrics: Metrics::register(registry),
        }
    }

    /// Returns after `stop`, once every connection has closed.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) {
        let broker = Arc::new(self);
        let (mut connections, seats) = (JoinSet::new(), Seats::default());
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                Some(_ended) = connections.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((socket, client)) => match seats.take(client.ip().to_canonical(), &broker.limits) {
                        Some(seat) => drop(connections.spawn(broker.clone().attend(socket, client, seat, stop.clone()))),
                        None => broker.metrics.count_closed(Reason::Limit),
                    },
                    Err(error) => {
                        warn!(%error, "cannot accept a Kafka connection; trying again");
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
            broker.metrics.connections.set(connections.len() as i64);
        }
        drop(listener);
        if timeout(STOP_GRACE, async { while connections.join_next().await.is_some() {} }).await.is_err() {
            warn!(count = connections.len(), "closing Kafka connections that did not finish in time");
            connections.shutdown().await;
        }
    }

    async fn attend(self: Arc<Self>, socket: TcpStream, client: SocketAddr, _seat: Seat, stop: CancellationToken) {
        use ConnectionError::*;
        match connection::serve(&self, socket, client.ip().to_canonical(), &stop).await {
            Ok(()) | Err(Abandoned) => {}
            Err(Frame(FrameError::Io(error))) => debug!(%client, %error, "lost a Kafka connection"),
            Err(Idle) => {
                self.metrics.count_closed(Reason::Idle);
                debug!(%client, "closed an idle Kafka connection");
            }
            Err(error @ (Unauthenticated(_) | Mechanism | Login(_) | SlowLogin(_) | LongLogin | Lapsed)) => {
                self.metrics.count_closed(Reason::Unauthenticated);
                warn!(%client, %error, "refused a Kafka client");
            }
            Err(error @ (Frame(_) | Call(_) | Unacknowledged(_))) => {
                self.metrics.dropped_connections.inc();
                warn!(%client, %error, "closed a Kafka connection");
            }
        }
    }

    fn receive(&self, frame: Bytes) -> Result<Call, CallError> {
        self.metrics.received_bytes.inc_by(frame.len() as u64);
        Call::parse(frame).inspect(|call| self.metrics.count_request(call.api))
    }

    fn address_for(&self, reached: SocketAddr) -> HostPort {
        let reached = || HostPort { host: reached.ip().to_canonical().to_string(), port: reached.port() };
        self.advertised.clone().unwrap_or_else(reached)
    }

    /// Answers any request but Produce, which the connection carries out in two steps.
    async fn answer(&self, mut call: Call, visit: &Visit) -> Result<Reply, CallError> {
        let Broker { directory, budget, auth, .. } = self;
        let Visit { address, pass, .. } = visit;
        let version = call.version;
        let reply = match call.api {
            Api::Produce => unreachable!("the connection handles Produce"),
            Api::Fetch => {
                let (mut response, loan) = fetch::fetch(directory, budget, visit, call.decode()?, version).await;
                Hints::new(directory, address).add_to_fetch(&mut response, version);
                return Ok(Reply { loan, ..call.reply(&response) });
            }
            Api::ApiVersions => call.handle(|request| discovery::api_versions(request, version))?,
            Api::InitProducerId
            | Api::AddPartitionsToTxn
            | Api::AddOffsetsToTxn
            | Api::EndTxn
            | Api::DescribeProducers
            | Api::DescribeTransactions
            | Api::ListTransactions => transactions::answer(self, call, visit).await?,
            Api::ListOffsets | Api::OffsetForLeaderEpoch => offsets::answer(self, call, visit).await?,
            Api::Metadata | Api::FindCoordinator | Api::DescribeCluster | Api::DescribeTopicPartitions => {
                discovery::answer(self, call, visit).await?
            }
            Api::DeleteRecords | Api::DescribeLogDirs => logs::answer(self, call, visit).await?,
            Api::JoinGroup
            | Api::SyncGroup
            | Api::Heartbeat
            | Api::LeaveGroup
            | Api::OffsetCommit
            | Api::TxnOffsetCommit
            | Api::OffsetFetch
            | Api::OffsetDelete
            | Api::ListGroups
            | Api::DescribeGroups
            | Api::DeleteGroups
            | Api::ConsumerGroupHeartbeat
            | Api::ConsumerGroupDescribe => groups::answer(self, call, visit).await?,
            Api::SaslHandshake | Api::SaslAuthenticate => login::out_of_turn(&call),
            Api::DescribeAcls
            | Api::CreateAcls
            | Api::DeleteAcls
            | Api::DescribeClientQuotas
            | Api::AlterClientQuotas
            | Api::DescribeUserScramCredentials
            | Api::AlterUserScramCredentials => access::answer(auth, pass, call).await?,
            // The rest administer topics.
            _ => topics::answer(self, call, visit).await?,
        };
        Ok(reply)
    }
}
