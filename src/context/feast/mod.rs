//! One look-up in a Feast feature server: records' entities share requests, and wait at a breaker while it is broken.
//!
//! Feast answers one bad entity as it does a dead store or an unknown feature: with a 500 for the whole request. And its
//! `/health` looks at none of them. So a probe is a look-up too, and a request that fails is halved until the entity that
//! is to blame stands alone.

mod queue;
mod server;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use self::queue::{Queue, ROWS_MAX};
use self::server::{Fault, Server};
pub use self::wire::Entities;
use crate::manifest::FeastLookup;
use crate::models::breaker::{Admission, Breaker, Health, RequestId, Verdict};
use crate::record::Decoded;

const BUSY_PAUSE: Duration = Duration::from_millis(500);

static INQUIRIES: AtomicU64 = AtomicU64::new(0);

pub struct Feast {
    line: Arc<Line>,
    breaker: Arc<Breaker>,
    prober: JoinHandle<()>,
}

struct Line {
    server: Arc<Server>,
    requests: Queue,
    /// Its own, so that a probe never waits behind requests that hang.
    probes: Queue,
    /// The entities that were answered last.
    canary: Mutex<Option<Entities>>,
}

/// One record's look-up, through all its attempts.
pub struct Inquiry {
    entities: Entities,
    id: RequestId,
    /// The most rows that a request with it may have.
    rows_max: usize,
    has_failed: bool,
}

/// The fault of one record's entities: Feast answers others.
#[derive(Debug, thiserror::Error)]
pub enum FeastError {
    #[error("Feast failed on its entities: {0}")]
    Failed(String),
    #[error("its features from Feast have more than {} bytes", server::ANSWER_BYTES_MAX)]
    TooLarge,
}

impl Feast {
    /// Sends nothing yet. Each request will count in `requests`.
    pub fn new(lookup: &FeastLookup, requests: Counter) -> Feast {
        let server = Arc::new(Server::new(lookup, requests));
        let (requests, probes) = (Queue::new(&server), Queue::new(&server));
        let line = Arc::new(Line { server, requests, probes, canary: Mutex::default() });
        let (breaker, probed) = (Arc::<Breaker>::default(), line.clone());
        let prober = tokio::spawn(breaker.clone().keep_probing(move || probed.clone().probe()));
        Feast { line, breaker, prober }
    }

    /// The features as a JSON object, or `None` if Feast has none of them. It waits out any outage.
    pub async fn ask(&self, inquiry: &mut Inquiry) -> Result<Option<Decoded>, FeastError> {
        let Feast { line, breaker, .. } = self;
        loop {
            // Only a model is ever retired.
            let Ok(admission) = breaker.admit(inquiry.has_failed).await else { continue };
            let rows_max = if admission == Admission::Ordinary { inquiry.rows_max } else { 1 };
            let (fault, rows) = match line.requests.ask(inquiry.entities.clone(), rows_max).await {
                Ok(features) => {
                    *line.canary.lock() = Some(inquiry.entities.clone());
                    breaker.note_answer();
                    return Ok(features);
                }
                Err(failed) => failed,
            };
            if rows > 1 && !matches!(fault, Fault::Busy(_)) {
                inquiry.rows_max = rows.div_ceil(2);
                _ = breaker.judge_doubt().await;
                continue;
            }
            let verdict = match fault {
                Fault::TooLarge => return Err(FeastError::TooLarge),
                Fault::Busy(_) => {
                    _ = breaker.judge_doubt().await;
                    sleep(BUSY_PAUSE).await;
                    continue;
                }
                Fault::Refused(_) => breaker.judge_refusal(admission).await,
                Fault::Broken(_) => breaker.judge_failure(inquiry.id, admission).await,
            };
            inquiry.has_failed = true;
            if matches!(verdict, Ok(Verdict::Blamed)) {
                return Err(FeastError::Failed(fault.to_string()));
            }
        }
    }

    /// Why it answers nothing at the moment. It continues a sentence whose subject is the server.
    pub fn outage(&self) -> Option<String> {
        self.breaker.outage()
    }
}

impl Drop for Feast {
    fn drop(&mut self) {
        self.prober.abort();
        self.line.server.hang_up();
    }
}

impl Line {
    /// Either probe may itself be an entity that Feast refuses, so a refusal still lets one record through to try.
    async fn probe(self: Arc<Self>) -> Health {
        let canary = self.canary.lock().clone();
        let has_canary = canary.is_some();
        if let Some(canary) = canary
            && self.probes.ask(canary, 1).await.is_ok()
        {
            return Health::Sound;
        }
        // What Feast says of a canary may quote it, and that is a user's text.
        match self.probes.ask(self.server.zeros(), 1).await {
            Ok(_) if has_canary => Health::Lame("it fails on entities that it has answered before".to_owned()),
            Ok(_) => Health::Sound,
            Err((fault @ (Fault::Refused(_) | Fault::TooLarge), _)) => Health::Lame(fault.to_string()),
            Err((fault, _)) => Health::Down(fault.to_string()),
        }
    }
}

impl Inquiry {
    pub fn new(entities: Entities) -> Inquiry {
        let id = RequestId(INQUIRIES.fetch_add(1, Ordering::Relaxed));
        Inquiry { entities, id, rows_max: ROWS_MAX, has_failed: false }
    }
}
