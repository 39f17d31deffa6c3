//! One exchange with a server, which blocks its thread.

use std::io::Read;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use ureq::Agent;
use ureq::config::Config;
use ureq::http::{StatusCode, header};

use super::call::Call;
use super::complaint;
use super::reply::Reply;
use super::throttle::{self, Throttle};
use crate::manifest::Endpoint;
use crate::models::ModelError;
use crate::models::answer::{Answer, Fault, Listener};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Less than servers keep an idle connection, so that none is closed under a request.
const IDLE_AGE_MAX: Duration = Duration::from_secs(1);
const COMPLAINT_BYTES_MAX: u64 = 64 << 10;
const CAUSE_BYTES_MAX: usize = 600;

pub struct Server {
    url: String,
    key: Option<String>,
    config: Config,
    pub throttle: Mutex<Throttle>,
}

impl Server {
    pub fn new(endpoint: &Endpoint) -> Result<Server, ModelError> {
        let config = crate::https::agent_config()
            // A redirect would take the key and users' text somewhere that the manifest does not name.
            .max_redirects(0)
            .max_idle_age(IDLE_AGE_MAX)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT));
        let config = if crate::https::is_loopback(&endpoint.url) { config.proxy(None) } else { config }.build();
        let key = endpoint.api_key_env.as_deref().map(read_key).transpose()?;
        Ok(Server { url: endpoint.url.clone(), key, config, throttle: Mutex::default() })
    }

    pub fn agent(&self) -> Agent {
        self.config.new_agent()
    }

    pub fn exchange(
        &self,
        agent: &Agent,
        call: &Call,
        timeout: Duration,
        listener: Option<Listener>,
    ) -> Result<Answer, Fault> {
        let mut outcome = self.send(agent, call, timeout, listener);
        match &mut outcome {
            Ok(_) => self.throttle.lock().handle_answer(Instant::now()),
            Err(Fault::Unreachable(cause) | Fault::TooLong(cause) | Fault::Refused(cause) | Fault::Failed(cause)) => {
                *cause = self.censor(cause);
            }
            Err(Fault::Busy | Fault::Stopped | Fault::DeadEnd(_)) => {}
        }
        outcome
    }

    fn send(&self, agent: &Agent, call: &Call, timeout: Duration, listener: Option<Listener>) -> Result<Answer, Fault> {
        let mut reply = Reply::begin(call, listener);
        let mut request = agent.post(format!("{}/{}", self.url, call.route)).content_type("application/json");
        if let Some(key) = &self.key {
            request = request.header(header::AUTHORIZATION, format!("Bearer {key}"));
        }
        let sent = request.config().timeout_global(Some(timeout)).build().send(&call.body[..]);
        let (head, body) = sent.map_err(complaint::of_transport)?.into_parts();

        let pause = throttle::pause_in(&head.headers, SystemTime::now());
        let pause = match head.status {
            StatusCode::TOO_MANY_REQUESTS => pause.or(Some(throttle::PAUSE_DEFAULT)),
            status => pause.filter(|_| status == StatusCode::SERVICE_UNAVAILABLE),
        };
        if !head.status.is_success() {
            let mut said = Vec::new();
            drop(body.into_reader().take(COMPLAINT_BYTES_MAX).read_to_end(&mut said));
            let Some(pause) = pause.filter(|_| !complaint::outgrows_quota(&said)) else {
                return Err(complaint::of_status(head.status, &said));
            };
            self.throttle.lock().handle_pause(pause, Instant::now());
            return Err(Fault::Busy);
        }
        match body.mime_type() {
            Some("text/event-stream") => reply.read_stream(body.into_reader())?,
            _ => reply.read_whole(body.into_reader())?,
        }
        reply.finish()
    }

    /// A server's words go to logs and terminals, and some servers quote the key.
    fn censor(&self, cause: &str) -> String {
        let cause = self.key.as_ref().map_or_else(|| cause.to_owned(), |key| cause.replace(key, "[the key]"));
        cause[..cause.floor_char_boundary(CAUSE_BYTES_MAX)].replace(char::is_control, " ")
    }
}

fn read_key(variable: &str) -> Result<String, ModelError> {
    let fault = |problem| ModelError::Key { variable: variable.to_owned(), problem };
    let value = std::env::var_os(variable).ok_or_else(|| fault("is not set in the node's environment"))?;
    match value.to_str().map(str::trim) {
        Some("") => Err(fault("is empty in the node's environment")),
        Some(key) if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(key.to_owned()),
        _ => Err(fault("holds characters that no key has")),
    }
}
