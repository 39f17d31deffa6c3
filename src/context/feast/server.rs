//! One exchange with a feature server, which blocks its thread.

use std::io::Read;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use ureq::Agent;

use super::wire::{self, Entities, Form};
use crate::https;
use crate::manifest::FeastLookup;
use crate::record::Decoded;

pub const ANSWER_BYTES_MAX: usize = 4 << 20;
/// Less than Feast keeps an idle connection, so that none is closed under a request.
const IDLE_AGE_MAX: Duration = Duration::from_secs(1);

pub struct Server {
    url: String,
    agent: Agent,
    form: Form,
    requests: Counter,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    /// It has asked for a pause.
    #[error("{0}")]
    Busy(String),
    /// Any other status but a success.
    #[error("{0}")]
    Refused(String),
    /// No whole answer came, or none that makes sense.
    #[error("{0}")]
    Broken(String),
    #[error("its answer has more than {ANSWER_BYTES_MAX} bytes")]
    TooLarge,
}

impl Server {
    pub fn new(lookup: &FeastLookup, requests: Counter) -> Server {
        let config = https::agent_config()
            // A redirect would take users' keys somewhere that the manifest does not name.
            .max_redirects(0)
            .max_idle_age(IDLE_AGE_MAX)
            .timeout_global(Some(lookup.timeout.0));
        let agent = if https::is_loopback(&lookup.url) { config.proxy(None) } else { config }.build().new_agent();
        Server { url: format!("{}/get-online-features", lookup.url), agent, form: Form::of(lookup), requests }
    }

    pub fn zeros(&self) -> Entities {
        self.form.zeros()
    }

    /// Gives the features of each row, in order.
    pub fn exchange(&self, rows: &[&Entities]) -> Result<Vec<Option<Decoded>>, Fault> {
        self.requests.inc();
        let sent = self.agent.post(&self.url).content_type("application/json").send(&self.form.request(rows)[..]);
        let (head, body) = sent.map_err(broken)?.into_parts();
        let mut answer = Vec::new();
        let read = body.into_reader().take(ANSWER_BYTES_MAX as u64 + 1).read_to_end(&mut answer);
        if !head.status.is_success() {
            let cause = format!("it answered {}: {}", head.status, wire::complaint(&answer));
            let cause = cause.trim_end_matches([':', ' ']).to_owned();
            let is_busy = matches!(head.status.as_u16(), 429 | 503);
            return Err(if is_busy { Fault::Busy(cause) } else { Fault::Refused(cause) });
        } else if read.map_err(|error| broken(error.into()))? > ANSWER_BYTES_MAX {
            return Err(Fault::TooLarge);
        }
        self.form.read(&answer, rows.len())
    }

    /// Ends the exchanges that are under way.
    pub fn hang_up(&self) {
        self.agent.clone().shutdown();
    }
}

fn broken(error: ureq::Error) -> Fault {
    Fault::Broken(match error {
        ureq::Error::Timeout(_) => "it did not finish within the look-up's timeout".to_owned(),
        error => format!("the connection failed: {error}"),
    })
}
