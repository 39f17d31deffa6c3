//! ModelInfer and ModelStreamInfer: a request becomes a call, and the call's events become responses.

mod answer;
mod census;
mod parameters;
mod question;
mod signature;
mod tensor;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use fatwood_storage::batch::Header;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Code, Status};

use self::question::Question;
pub use self::signature::{InputName, OutputName, Signature};
use super::Door;
use super::messages::{InferRequest, InferResponse, Parameter, Scalar, StreamResponse};
use super::status::{clipped, code_name, invalid, naming};
use super::wire::{Inbox, MESSAGE_BYTES_MAX, Outbox, Received};
use crate::auth::Pass;
use crate::calls::{Calls, Event, Reply, Target, TargetKind, convert};
use crate::port::Share;

/// Under way in one stream. It is not read further until one is answered.
const STREAM_REQUESTS_MAX: usize = 256;
/// With no request under way.
const STREAM_IDLE_MAX: Duration = Duration::from_mins(30);
/// What Triton calls a model's first version, and so what many clients always send.
const ANY_VERSION: &str = "1";
const FINAL: &str = "triton_final_response";

/// The id of a request's first record, once that is in a pipeline's input. Any later error names it.
type Kept = OnceLock<String>;

/// One user, on one RPC.
pub struct Asker<'a> {
    door: &'a Door,
    address: IpAddr,
    pass: Pass,
    headers: Vec<Header>,
    outbox: &'a Outbox,
    /// Requests with a key take turns to reach the log, so that they keep their order.
    turn: Mutex<()>,
}

/// A request, and the room that it takes until it is answered, since its inputs are slices of the message.
struct Arrival {
    request: InferRequest,
    bytes: usize,
    share: Option<Share>,
}

impl Arrival {
    fn of(Received { bytes, share }: Received) -> Result<Arrival, Status> {
        Ok(Arrival { bytes: bytes.len(), request: census::decode(bytes)?, share })
    }
}

impl<'a> Asker<'a> {
    pub fn new(door: &'a Door, address: IpAddr, pass: Pass, headers: Vec<Header>, outbox: &'a Outbox) -> Asker<'a> {
        Asker { door, address, pass, headers, outbox, turn: Mutex::default() }
    }

    pub async fn infer(&self, mut inbox: Inbox) -> Result<(), Status> {
        let arrival = Arrival::of(inbox.only(MESSAGE_BYTES_MAX).await?)?;
        let kept = Kept::new();
        let sent = async { self.outbox.send(self.ask(arrival, false, &kept).await?).await };
        sent.await.map_err(|status| naming(status, kept.get()))
    }

    /// A request that fails leaves the stream open. Only a message that cannot be read ends it.
    pub async fn stream(&self, inbox: Inbox) -> Result<(), Status> {
        let arrivals = futures::stream::try_unfold(inbox, |mut inbox| async move {
            let arrival = if inbox.has_more().await? { Some(Arrival::of(inbox.next().await?)?) } else { None };
            Ok::<_, Status>(arrival.map(|arrival| (arrival, inbox)))
        });
        let (mut arrivals, mut under_way) = (arrivals.boxed(), FuturesUnordered::new());
        let (mut last, mut is_full) = (Instant::now(), false);
        let ending = loop {
            tokio::select! {
                arrival = arrivals.try_next(), if !is_full => match arrival {
                    Ok(Some(_)) if !self.pass.is_valid() => {
                        break Err(Status::unauthenticated("the credentials of this stream are no longer valid"));
                    }
                    Ok(Some(arrival)) => {
                        // Each counts as an RPC. When the node has too many, the stream waits rather than fails.
                        let rpc = self.door.rpcs.take(self.address, 1);
                        is_full = rpc.is_none() || under_way.len() + 1 == STREAM_REQUESTS_MAX;
                        under_way.push(self.ask_in_stream(arrival, rpc));
                    }
                    ending => break ending.map(drop),
                },
                Some(sent) = under_way.next() => {
                    sent?;
                    is_full = false;
                }
                () = self.door.parts.stop.cancelled() => break Err(Status::unavailable("the node is stopping")),
                () = sleep_until(last + STREAM_IDLE_MAX), if under_way.is_empty() => {
                    break Err(Status::unavailable(format!("the stream had no request for {STREAM_IDLE_MAX:?}")));
                }
            }
            last = Instant::now();
        };
        while under_way.try_next().await?.is_some() {}
        ending
    }

    async fn ask_in_stream(&self, arrival: Arrival, _rpc: Option<Share>) -> Result<(), Status> {
        let (id, kept) = (arrival.request.id.clone(), Kept::new());
        let outcome = self.ask(arrival, true, &kept).await.map_err(|status| naming(status, kept.get()));
        self.door.metrics.count_stream_request(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok));
        let response = match outcome.map_err(clipped) {
            Ok(response) => in_stream(response, true),
            Err(status) => StreamResponse {
                error_message: format!("{}: {}", code_name(status.code()), status.message()),
                ..in_stream(InferResponse { id, ..InferResponse::default() }, true)
            },
        };
        self.outbox.send(response).await
    }

    /// Sends any pieces, and gives the last response.
    async fn ask(&self, arrival: Arrival, is_in_stream: bool, kept: &Kept) -> Result<InferResponse, Status> {
        let patience = parameters::timeout(&arrival.request.parameters)?;
        within(patience, self.call(arrival, is_in_stream, kept)).await
    }

    async fn call(&self, arrival: Arrival, is_in_stream: bool, kept: &Kept) -> Result<InferResponse, Status> {
        let (Arrival { request, bytes, share: _share }, calls) = (arrival, &self.door.parts.calls);
        let has_key = request.inputs.iter().any(|input| input.name == InputName::Key.as_str());
        let turn = if has_key { Some(self.turn.lock().await) } else { None };
        let target = find(calls, &self.pass, &request.model_name, &request.model_version).await?;
        let Question { mut ask, form } = convert(bytes, move || Question::read(request, target)).await?;
        if ask.streams && !is_in_stream {
            return Err(invalid("stream: ModelInfer has one response; use ModelStreamInfer"));
        }
        ask.headers.clone_from(&self.headers);
        let mut call = calls.begin(&self.pass, ask).await?;
        drop(turn);
        if call.target().kind == TargetKind::Pipeline {
            kept.get_or_init(|| call.ids()[0].clone());
        }
        loop {
            match call.next().await? {
                Event::Piece(piece) => self.outbox.send(in_stream(form.piece(&piece, call.ids()), false)).await?,
                Event::Done(replies) => return convert(Reply::bytes(&replies), move || form.response(&replies)).await,
            }
        }
    }
}

pub async fn find(calls: &Calls, pass: &Pass, name: &str, version: &str) -> Result<Target, Status> {
    let target = calls.target(pass, name).await?;
    if is_pinned(version) && target.version.as_deref() != Some(version) {
        let live = target.version.map(|live| format!(", which is {live:?}")).unwrap_or_default();
        return Err(Status::not_found(format!(
            "{name:?} has no version {version:?}; name none for the live one{live}"
        )));
    }
    Ok(target)
}

/// Drops the work once the time is up.
pub async fn within<T>(patience: Option<Duration>, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    let Some(patience) = patience else { return work.await };
    let too_late = |_| Status::deadline_exceeded(format!("the request's time of {patience:?} has passed"));
    timeout(patience, work).await.map_err(too_late)?
}

fn is_pinned(version: &str) -> bool {
    !matches!(version, "" | ANY_VERSION)
}

fn in_stream(mut response: InferResponse, is_final: bool) -> StreamResponse {
    response.parameters.insert(FINAL.to_owned(), Parameter { value: Some(Scalar::Bool(is_final)) });
    StreamResponse { error_message: String::new(), response: Some(response) }
}
