//! A model as pipelines ask it, behind its circuit breaker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Instant;

use fatwood_engine::{ModelStats, Replica, Request, RequestError, Sampling, Task, TokenId};
use tokio::sync::RwLock;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::answer::{Answer, Fault, Listener};
use super::backend::{Backend, Form};
use super::breaker::{Admission, Breaker, BreakerFigures, Health, RequestId, Retired, Tenure, Verdict};
use crate::manifest::Name;

/// A request that has failed in so many outages may be what causes them.
const OUTAGES_MAX: u32 = 3;
/// A request that has been told to pause for so many spells, each ended by a good probe, may be what causes the pauses.
/// One spell could be a quota that everyone has waited for.
const SPELLS_MAX: u32 = 2;
const ALWAYS_PUT_OFF: &str =
    "the server keeps asking this request to wait, even when it is sent alone, but answers others";

static REQUESTS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone)]
pub struct Served {
    backend: Backend,
    breaker: Arc<Breaker>,
    /// Shared by requests, except that one which may be breaking the model has it alone.
    floor: Arc<RwLock<()>>,
    _prober: Arc<AbortOnDropHandle<()>>,
}

/// A request that the model which prepared it can be asked, more than once.
pub struct Prepared {
    form: Form,
    id: RequestId,
    has_failed: AtomicBool,
    outages: AtomicU32,
    spells: AtomicU32,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AskError {
    /// Nothing can be asked until the model has been loaded again.
    #[error("the model stopped before it had answered")]
    Stopped,
    /// The model was broken, and may be asked again. That is no fault of the request.
    #[error("the model was not available")]
    Interrupted,
    /// The request would have had to wait for a version that has been replaced. The new one must prepare it anew.
    #[error("another version has taken the model's place")]
    Superseded,
    #[error("{0}")]
    TooLong(String),
    /// It would be refused again.
    #[error("{0}")]
    Refused(String),
    /// The model answers other requests, and might answer this one if it is asked again.
    #[error("{0}")]
    Failed(String),
}

impl From<Retired> for AskError {
    fn from(Retired: Retired) -> AskError {
        AskError::Superseded
    }
}

impl Served {
    pub(super) fn new(backend: Backend) -> Served {
        let (breaker, probed) = (Arc::<Breaker>::default(), backend.clone());
        let prober = tokio::spawn(breaker.clone().keep_probing(move || probe(probed.clone())));
        Served { backend, breaker, floor: Arc::default(), _prober: Arc::new(AbortOnDropHandle::new(prober)) }
    }

    pub(super) fn appoint(&self, name: &Name) -> Tenure {
        self.breaker.appoint(name)
    }

    /// Has it answer one request. A server that asks for a pause is at least there, and knows the key.
    pub(super) async fn warm(&self) -> Result<(), Fault> {
        self.backend.probe().await.map(drop).or_else(|fault| if fault == Fault::Busy { Ok(()) } else { Err(fault) })
    }

    /// `None` for a model on a server.
    pub fn in_engine(&self) -> Option<&fatwood_engine::Model> {
        if let Backend::Local(model) = &self.backend { Some(model) } else { None }
    }

    pub fn task(&self) -> Task {
        self.backend.task()
    }

    /// Empty unless it classifies.
    pub fn labels(&self) -> &[String] {
        if let Backend::Local(model) = &self.backend { model.labels() } else { &[] }
    }

    /// How many requests keep it busy.
    pub fn capacity(&self) -> usize {
        match &self.backend {
            Backend::Local(model) => model.capacity(),
            Backend::Remote(remote) => remote.capacity(),
        }
    }

    /// Uses the processor, in proportion to the request.
    pub fn prepare(&self, request: &Request) -> Result<Prepared, RequestError> {
        self.backend.prepare(request).map(Prepared::new)
    }

    pub fn is_cross_encoder(&self) -> bool {
        self.in_engine().is_some_and(fatwood_engine::Model::is_cross_encoder)
    }

    /// For a cross-encoder. The texts are cut to fit.
    pub fn prepare_pair(&self, query: &str, passage: &str) -> Result<Prepared, RequestError> {
        let model = self.in_engine().ok_or(RequestError::WrongInput { task: self.task(), given: "a pair of texts" })?;
        Ok(Prepared::new(Form::Local { prepared: model.prepare_pair(query, passage)?, dimensions: None }))
    }

    /// Waits until the model has room, a higher `priority` first. Dropping the future cancels the request.
    /// All of its `n` choices are answered, or none.
    ///
    /// A request is blamed for its failure only if a probe that began afterwards succeeds, or if the model keeps
    /// breaking under it even when it runs alone.
    pub async fn ask(
        &self,
        prepared: &Prepared,
        priority: i32,
        listener: Option<Listener>,
    ) -> Result<Answer, AskError> {
        let (breaker, is_lethal) = (&self.breaker, prepared.outages.load(Ordering::Relaxed) >= OUTAGES_MAX);
        let (is_shunned, mut put_off) = (prepared.spells.load(Ordering::Relaxed) >= SPELLS_MAX, None);
        let is_alone = is_lethal || is_shunned;
        let _floor =
            if is_alone { (Some(self.floor.write().await), None) } else { (None, Some(self.floor.read().await)) };
        let (verdict, error) = loop {
            while let Some(pause) = self.backend.pause() {
                breaker.sit_out(pause).await?;
            }
            let admission = breaker.admit(prepared.has_failed.load(Ordering::Relaxed)).await?;
            let judge_failure = || {
                prepared.has_failed.store(true, Ordering::Relaxed);
                breaker.judge_failure(prepared.id, admission)
            };
            match self.backend.attempt(&prepared.form, priority, listener.clone()).await {
                Ok(answer) => {
                    breaker.note_answer();
                    return Ok(answer);
                }
                // So long a pause is a quota's, under which a probe may fit where no real request does.
                Err(Fault::Busy) if self.backend.pause() > Some(self.backend.patience()) => put_off = None,
                Err(Fault::Busy) if put_off.get_or_insert_with(Instant::now).elapsed() < self.backend.patience() => {}
                Err(Fault::Busy) if is_shunned => {
                    break (judge_failure().await?, AskError::Refused(ALWAYS_PUT_OFF.into()));
                }
                Err(Fault::Busy) => {
                    prepared.spells.fetch_add(1, Ordering::Relaxed);
                    break (breaker.judge_doubt().await?, AskError::Interrupted);
                }
                Err(Fault::Stopped) => return Err(AskError::Stopped),
                Err(Fault::TooLong(cause)) => return Err(AskError::TooLong(cause)),
                Err(Fault::DeadEnd(cause)) => return Err(AskError::Refused(cause)),
                Err(Fault::Unreachable(_)) => break (breaker.judge_doubt().await?, AskError::Interrupted),
                Err(Fault::Refused(cause)) => {
                    prepared.has_failed.store(true, Ordering::Relaxed);
                    break (breaker.judge_refusal(admission).await?, AskError::Refused(cause));
                }
                Err(Fault::Failed(cause)) => {
                    let verdict = judge_failure().await?;
                    // The outage that a trial meets was there before it.
                    let began_outage = verdict == Verdict::Excused && admission == Admission::Ordinary;
                    prepared.outages.fetch_add(began_outage.into(), Ordering::Relaxed);
                    break (if is_lethal { Verdict::Blamed } else { verdict }, AskError::Failed(cause));
                }
            }
        };
        Err(if verdict == Verdict::Blamed { error } else { AskError::Interrupted })
    }

    /// Why it answers nothing at the moment. It continues a sentence whose subject is the model.
    pub fn outage(&self) -> Option<String> {
        let overload = || if let Backend::Remote(remote) = &self.backend { remote.overload() } else { None };
        self.breaker.outage().or_else(overload)
    }

    pub fn breaker(&self) -> BreakerFigures {
        self.breaker.figures()
    }

    pub fn is_stopped(&self) -> bool {
        matches!(&self.backend, Backend::Local(model) if model.is_stopped())
    }

    pub fn stats(&self) -> ModelStats {
        match &self.backend {
            Backend::Local(model) => model.stats(),
            Backend::Remote(remote) => remote.stats(),
        }
    }

    pub fn replicas(&self) -> Vec<Replica> {
        match &self.backend {
            Backend::Local(model) => model.replicas(),
            Backend::Remote(remote) => {
                vec![Replica { device: super::REMOTE_DEVICE.to_owned(), failure: None, stats: remote.stats() }]
            }
        }
    }
}

/// A pause that the server asks for is neither a success nor a failure.
async fn probe(backend: Backend) -> Health {
    loop {
        match backend.probe().await {
            Err(Fault::Busy) => sleep(backend.pause().unwrap_or_default()).await,
            outcome => return outcome.unwrap_or_else(|fault| Health::Down(fault.to_string())),
        }
    }
}

impl Prepared {
    fn new(form: Form) -> Prepared {
        let (has_failed, outages, spells) = Default::default();
        Prepared { form, id: RequestId(REQUESTS.fetch_add(1, Ordering::Relaxed)), has_failed, outages, spells }
    }

    /// With every default filled in, if the model generates.
    pub fn sampling(&self) -> Option<&Sampling> {
        match &self.form {
            Form::Local { prepared, .. } => prepared.sampling(),
            Form::Remote(call) => call.sampling.as_ref(),
        }
    }

    /// What the model will read. Empty if a server tokenises it.
    pub fn tokens(&self) -> &[TokenId] {
        if let Form::Local { prepared, .. } = &self.form { prepared.tokens() } else { &[] }
    }

    /// False if a server tokenises it.
    pub fn has_unknown_tokens(&self) -> bool {
        matches!(&self.form, Form::Local { prepared, .. } if prepared.has_unknown_tokens())
    }

    /// Whether the context has room for the answer. A server says so only when it is asked.
    pub fn leaves_room(&self) -> bool {
        !matches!(&self.form, Form::Local { prepared, .. } if !prepared.leaves_room())
    }

    /// Says that a later prompt will begin with this one and its answer.
    pub fn expect_sequel(&mut self) {
        if let Form::Local { prepared, .. } = &mut self.form {
            prepared.expect_sequel();
        }
    }

    pub fn truncated(&self) -> bool {
        matches!(&self.form, Form::Local { prepared, .. } if prepared.truncated())
    }
}
