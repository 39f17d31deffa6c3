//! From what a door asks to a call under way: the checks, and then the append or the request.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fatwood_engine::Task;
use fatwood_storage::batch::Header;
use opentelemetry::KeyValue;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::call::{Awaited, Call, Course, Launch};
use super::ears::Listening;
use super::ledger::{INPUT_BYTES_MAX, Share};
use super::line::Draft;
use super::models::Consult;
use super::relay::Cargo;
use super::target::{Callee, has_crew};
use super::{Ask, CallError, CallErrorKind, Calls, INPUTS_MAX, Input, Target, shape};
use crate::auth::{Flow, Pass};
use crate::cluster::catalog::{Catalog, Pipeline};
use crate::manifest::Name;
use crate::pipeline::{Address, CALLER_HEADER, direct};
use crate::telemetry::traces::Span;

/// How long a pipeline that no node can run is waited for, in case it is only being started or edited.
const CREW_PATIENCE: Duration = Duration::from_secs(10);
/// How long a model's requests get to finish once the node stops.
const STOP_GRACE: Duration = Duration::from_secs(3);
/// Less is checked in about the time that it takes to wake another thread.
const ON_THE_SPOT_BYTES_MAX: usize = 4 << 10;

impl Calls {
    /// Checks the user's rights and quotas, and charges those. A pipeline's records are committed when this returns.
    pub async fn begin(&self, pass: &Pass, ask: Ask) -> Result<Call, CallError> {
        let tally = self.0.metrics.begin();
        match self.launch(pass, ask).await {
            Ok(launch) => Ok(Call::new(pass, &self.0.parts.site.metadata, launch, tally)),
            Err(error) => {
                tally.failed(error.kind);
                Err(error)
            }
        }
    }

    async fn launch(&self, pass: &Pass, mut ask: Ask) -> Result<Launch, CallError> {
        let (parts, catalog) = (&self.0.parts, self.catalog_for(pass, &ask.target).await?);
        let callee = Callee::find(pass, &catalog, &ask.target)?;
        let bytes = ask.check()?;
        let priority = direct::priority(&ask.headers)?;
        check_quotas(pass)?;
        let user = pass.user().filter(|_| !pass.is_admin());
        let share = Arc::new(self.0.ledger.admit(&callee.name(&catalog), user, bytes)?);
        pass.charge(Flow::Produce, bytes);

        if let Callee::Pipeline(pipeline) = callee {
            self.await_crew(pipeline).await?;
        }
        let traits = match callee.model(&catalog).and_then(|name| catalog.models.get(name)) {
            Some(model) => self.0.inquirer.recall(model).await,
            None => None,
        };
        let target = callee.describe(&catalog, &parts.site.metadata.view().picture(), traits);
        check_task(&target, ask.task)?;
        let values = shape_all(std::mem::take(&mut ask.inputs), bytes, callee, target.task).await?;
        let may_generate = target.model.is_some() && target.task.is_none_or(|task| task == Task::Generate);
        let listening = (ask.streams && may_generate).then(|| self.0.ears.listen());

        let (ids, awaited) = match callee {
            _ if parts.stop.is_cancelled() => return Err(CallError::stopping()),
            Callee::Model(name) => self.consult(name, values, priority, &ask.headers, listening.as_ref(), &share),
            Callee::Pipeline(pipeline) => {
                let draft = Draft { key: ask.key, headers: ask.headers, values, share: share.clone() };
                self.append(&catalog, pipeline, draft, listening.as_ref()).await?
            }
        };
        Ok(Launch { target, ids, course: Course { awaited, listening }, share })
    }

    async fn await_crew(&self, pipeline: &Pipeline) -> Result<(), CallError> {
        if pipeline.paused {
            return Err(CallError::paused(&pipeline.name));
        }
        let manned = self.0.parts.site.metadata.view().wait_for(|picture| has_crew(picture, pipeline).then_some(()));
        timeout(CREW_PATIENCE, manned).await.map_err(|_| {
            let problem = format!("no node can run the pipeline {:?} now; `fatwood status` says why", pipeline.name);
            CallError::new(CallErrorKind::Unavailable, problem)
        })
    }

    async fn append(
        &self,
        catalog: &Catalog,
        pipeline: &Pipeline,
        mut draft: Draft,
        listening: Option<&Listening>,
    ) -> Result<(Vec<String>, Awaited), CallError> {
        let node = self.0.parts.site.metadata.node();
        draft.headers.extend(listening.map(|it| Address { pipeline: pipeline.id, node, ear: it.number }.header()));
        let seat = self.0.lines.send(pipeline, &catalog.topics[&pipeline.spec.input], draft).await?;
        let ids = seat.ids();
        if let Some(listening) = listening {
            listening.ear.id.set(ids[0].clone()).expect("a call is appended once");
        }
        Ok((ids, Awaited::Outcomes(seat)))
    }

    /// It runs in a task of its own, so that a caller who is slow to take the pieces holds nothing up.
    fn consult(
        &self,
        model: &Name,
        values: Vec<Bytes>,
        priority: i32,
        headers: &[Header],
        listening: Option<&Listening>,
        share: &Arc<Share>,
    ) -> (Vec<String>, Awaited) {
        let (parts, share, ear) = (self.0.parts.clone(), share.clone(), listening.map(|it| it.ear.clone()));
        let ids = Vec::from_iter(values.iter().map(|_| format!("call-{}", Uuid::new_v4().simple())));
        let bodies = ids.iter().cloned().zip(values.into_iter().map(|bytes| Cargo { bytes })).collect();
        // Small enough for every JSON reader to keep it exact.
        let seed = rand::random::<u32>().into();
        let consult = Consult { model: model.clone(), bodies, priority, seed, streams: ear.is_some() };
        let trace = parts.site.tracer.as_ref().and_then(|tracer| tracer.begin(headers, &self.0.new_traces));
        let (model, id, began) = (model.clone(), ids[0].clone(), Instant::now());
        let running = tokio::spawn(async move {
            let stopped = async {
                parts.stop.cancelled().await;
                sleep(STOP_GRACE).await;
            };
            let ending = tokio::select! {
                ending = consult.put(&parts, ear.as_deref(), &share) => ending,
                () = stopped => Err(CallError::stopping()),
            };
            if let Some(trace) = trace {
                trace.finish(span(&model, id, began, ending.as_ref().err()), std::iter::empty());
            }
            ending
        });
        (ids, Awaited::Results(AbortOnDropHandle::new(running)))
    }
}

impl Ask {
    /// Gives its size in bytes.
    fn check(&self) -> Result<usize, CallError> {
        let header_bytes = |header: &Header| header.key.len() + header.value.as_ref().map_or(0, Bytes::len);
        let envelope = self.key.as_ref().map_or(0, Bytes::len) + self.headers.iter().map(header_bytes).sum::<usize>();
        let bytes = self.inputs.iter().map(|(Input::Body(it) | Input::Value(it))| it.len() + envelope).sum();
        if !(1..=INPUTS_MAX).contains(&self.inputs.len()) {
            Err(CallError::invalid("input", format!("a call has 1 to {INPUTS_MAX}, not {}", self.inputs.len())))
        } else if self.streams && self.inputs.len() > 1 {
            Err(CallError::invalid("stream", "a call with several inputs cannot be streamed"))
        } else if self.headers.iter().any(|header| header.key == CALLER_HEADER) {
            Err(CallError::invalid("headers", format!("{CALLER_HEADER} is Fatwood's own; leave it out")))
        } else if bytes > INPUT_BYTES_MAX {
            let problem = format!("the call has {bytes} bytes, and the limit is {} MiB", INPUT_BYTES_MAX >> 20);
            Err(CallError::new(CallErrorKind::TooLarge, problem))
        } else {
            Ok(bytes)
        }
    }
}

/// As on the Kafka port, a call may run into debt, and the next waits.
fn check_quotas(pass: &Pass) -> Result<(), CallError> {
    let delay = pass.delay(Flow::Produce).max(pass.delay(Flow::Consume));
    if delay.is_zero() {
        return Ok(());
    }
    let seconds = delay.as_secs() + 1;
    let error = CallError::new(CallErrorKind::Busy, format!("this user is over its quota; try again in {seconds}s"));
    Err(CallError { retry_after: Some(delay), ..error })
}

fn check_task(target: &Target, wanted: Option<Task>) -> Result<(), CallError> {
    let (name, Some(wanted)) = (&target.name, wanted) else { return Ok(()) };
    match target.task {
        Some(task) if task != wanted => {
            Err(CallError::invalid("model", format!("the task of {name:?} is {task}, not {wanted}")))
        }
        _ if target.model.is_none() => {
            Err(CallError::invalid("model", format!("{name:?} has no model, so it cannot {wanted}")))
        }
        _ => Ok(()),
    }
}

async fn shape_all(
    inputs: Vec<Input>,
    bytes: usize,
    callee: Callee<'_>,
    task: Option<Task>,
) -> Result<Vec<Bytes>, CallError> {
    let spec = if let Callee::Pipeline(pipeline) = callee { Some(&pipeline.spec) } else { None };
    if bytes <= ON_THE_SPOT_BYTES_MAX {
        return shape::values_of(inputs, spec, task);
    }
    let spec = spec.cloned();
    direct::aside(move || shape::values_of(inputs, spec.as_ref(), task)).await
}

/// A failure gives only its kind, because its message may quote the request.
fn span(model: &Name, id: String, began: Instant, error: Option<&CallError>) -> Span {
    let error = error.map(|error| error.kind.as_str());
    let mut attributes = vec![
        KeyValue::new("gen_ai.provider.name", "fatwood"),
        KeyValue::new("gen_ai.request.model", model.to_string()),
        KeyValue::new("gen_ai.response.id", id),
    ];
    attributes.extend(error.map(|kind| KeyValue::new("error.type", kind)));
    Span { name: format!("call {model}"), time: began..Instant::now(), attributes, error }
}
