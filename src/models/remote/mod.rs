//! A model on an OpenAI-compatible server. Each request under way has a slot, a thread and a connection.

mod call;
mod choice;
mod complaint;
mod reply;
mod routes;
mod server;
mod slots;
#[cfg(test)]
mod tests;
mod throttle;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fatwood_engine::{Input, Message, ModelStats, Request, RequestError, Role, Task};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use ureq::Agent;

pub use self::call::{Call, Subject};
use self::routes::Routes;
use self::server::Server;
use self::slots::Slots;
use super::ModelError;
use super::answer::{Answer, Fault, Listener};
use super::breaker::Health;
use crate::manifest::Endpoint;

/// What stands for a server where a device would be named.
pub const REMOTE_DEVICE: &str = "remote";
const PROBE_TIMEOUT_MAX: Duration = Duration::from_secs(60);
/// Rate limits are by the minute.
const PATIENCE_MAX: Duration = Duration::from_secs(60);

pub struct Remote {
    endpoint: Endpoint,
    server: Arc<Server>,
    slots: Slots,
    /// Each keeps one connection. A request has one to itself, because only a whole agent can be interrupted.
    idle: Mutex<Vec<Agent>>,
    routes: Mutex<Routes>,
    totals: Mutex<ModelStats>,
}

/// Closes the connection of a request that is dropped, which frees its thread and tells the server to stop.
struct Line(Option<Agent>);

impl Remote {
    /// Reads the key, and sends nothing.
    pub fn new(endpoint: &Endpoint) -> Result<Remote, ModelError> {
        let (server, slots) = (Arc::new(Server::new(endpoint)?), Slots::new(endpoint.concurrency as usize));
        let (idle, routes, totals) = Default::default();
        Ok(Remote { endpoint: endpoint.clone(), server, slots, idle, routes, totals })
    }

    /// All that is known of the weights is where they are and what they are called.
    pub fn revision(&self) -> String {
        format!("{:x}", Sha256::digest(format!("{}\n{}", self.endpoint.url, self.name())))
    }

    pub fn task(&self) -> Task {
        self.endpoint.task
    }

    pub fn capacity(&self) -> usize {
        self.endpoint.concurrency as usize
    }

    pub fn prepare(&self, request: &Request) -> Result<Call, RequestError> {
        Call::new(self.name(), self.task(), request)
    }

    pub async fn ask(&self, call: &Call, priority: i32, listener: Option<Listener>) -> Result<Answer, Fault> {
        let outcome = self.send(call, priority, self.endpoint.timeout.0, listener).await;
        match outcome {
            Ok(_) => self.routes.lock().handle_answer(call.route),
            Err(Fault::Refused(_) | Fault::Failed(_)) => self.routes.lock().handle_failure(call.route),
            Err(_) => {}
        }
        let answer = outcome?;
        let mut totals = self.totals.lock();
        totals.prompt_tokens += answer.response.prompt_tokens as u64;
        totals.generated_tokens += answer.completion_tokens as u64;
        Ok(answer)
    }

    /// A model that generates is sound if it either chats or completes, unless requests need the one that it does not.
    pub async fn probe(&self, text: &str, request: impl Fn(Input) -> Request) -> Result<Health, Fault> {
        let call = |input| self.prepare(&request(input)).expect("a probe suits its model's task");
        let timeout = self.endpoint.timeout.0.min(PROBE_TIMEOUT_MAX);
        let send = |call: Call| async move { self.send(&call, i32::MAX, timeout, None).await.map(|_| Health::Sound) };
        if self.task() != Task::Generate {
            return send(call(Input::Text(text.to_owned()))).await;
        }
        let chat = Input::Chat(vec![Message::new(Role::User, text)]);
        let (mut calls, in_doubt) =
            ([chat, Input::Completion(text.to_owned())].map(call), self.routes.lock().in_doubt());
        calls.sort_by_key(|call| Some(call.route) != in_doubt);
        let [first, second] = calls;
        let fault = match send(first).await {
            Err(fault @ (Fault::Refused(_) | Fault::Failed(_))) => fault,
            outcome => return outcome,
        };
        match (send(second).await, in_doubt) {
            (Ok(_), Some(route)) => Ok(Health::Lame(format!("at /{route}, {fault}"))),
            (outcome @ (Ok(_) | Err(Fault::Busy)), _) => outcome,
            (Err(_), _) => Err(fault),
        }
    }

    pub fn patience(&self) -> Duration {
        self.endpoint.timeout.0.min(PATIENCE_MAX)
    }

    pub fn pause(&self) -> Option<Duration> {
        self.server.throttle.lock().pause(Instant::now())
    }

    /// It continues a sentence whose subject is the model.
    pub fn overload(&self) -> Option<String> {
        let is_lasting = self.server.throttle.lock().is_lasting(Instant::now());
        is_lasting.then(|| "is on a server that asks for a long pause, as when a quota is used up".to_owned())
    }

    pub fn stats(&self) -> ModelStats {
        let (free, waiting) = self.slots.counts();
        ModelStats { running: (self.capacity() - free) as u64, waiting: waiting as u64, ..*self.totals.lock() }
    }

    fn name(&self) -> &str {
        self.endpoint.name.as_deref().unwrap_or_default()
    }

    async fn send(
        &self,
        call: &Call,
        priority: i32,
        timeout: Duration,
        listener: Option<Listener>,
    ) -> Result<Answer, Fault> {
        let slot = self.slots.take(priority).await;
        if self.pause().is_some() {
            return Err(Fault::Busy);
        }
        let agent = self.idle.lock().pop().unwrap_or_else(|| self.server.agent());
        let mut line = Line(Some(agent.clone()));
        let (server, call, (sender, receiver)) = (self.server.clone(), call.clone(), oneshot::channel());
        // The slot goes with the thread, so that even cancelled requests cannot add up to more threads than slots.
        let exchange = move || drop(sender.send((server.exchange(&agent, &call, timeout, listener), slot)));
        let spawned = thread::Builder::new().name("fatwood-remote".to_owned()).spawn(exchange);
        spawned.map_err(|error| Fault::Unreachable(format!("cannot start a thread for the request: {error}")))?;
        let (outcome, _slot) = receiver.await.map_err(|_| Fault::Failed("reading the answer panicked".to_owned()))?;
        self.idle.lock().extend(line.0.take());
        outcome
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Agent::shutdown);
    }
}
