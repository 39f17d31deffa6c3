//! One record's way from its turn to its outcome: look-ups, the prompt, the guards, the cache or the model, and checks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fatwood_engine::{FinishReason, Output};
use futures::future::OptionFuture;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::cache::{Found, Key, consult};
use super::cast::Part;
use super::errand::{Errand, Held};
use super::failure::{Failure, FailureKind, Halt, Setback};
use super::gate::{Claim, Turn};
use super::outcome::Product;
use super::question::{Question, written};
use super::result::{self, Reply};
use super::stage::Stage;
use super::tokens::Stream;
use super::{conversation, enrich, guards, replay, retry, workshop};
use crate::cluster::now_ms;
use crate::manifest::{Format, Side};
use crate::models::Answer;
use crate::partition::{Epoch, Source};
use crate::record::prose;

/// How soon a record that waits for a broken model notices that another answers for it now.
const RECAST_PERIOD: Duration = Duration::from_millis(250);

/// `None` if the gate closes first. `deadline_applies` is false for a record that is being run again on request.
///
/// Thousands of these wait at once. So the errand, which a future would hold twice, is boxed, as is what follows the wait.
pub async fn travel(
    mut errand: Box<Errand>,
    claim: Claim,
    runner: (Source, Epoch),
    deadline_applies: bool,
) -> Result<Option<Held>, Halt> {
    let stage = errand.stage.clone();
    let deadline = stage.pipeline.spec.deadline.filter(|_| deadline_applies).map(|deadline| deadline.0);
    let turn = match deadline.map(|deadline| deadline.saturating_sub(age(&errand))) {
        None => Ok(await_turn(&errand, &claim).await),
        Some(Duration::ZERO) => Err(()),
        Some(left) => timeout(left, await_turn(&errand, &claim)).await.map_err(drop),
    };
    errand.timeline().take_up();
    match turn {
        Ok(None) => Ok(None),
        Ok(Some(turn)) => Box::pin(go_through(*errand, claim, turn, runner)).await.map(Some),
        Err(()) => {
            let deadline = humantime::format_duration(deadline.unwrap_or_default());
            let reason = format!("it was not begun within the deadline of {deadline} from its timestamp");
            Box::pin(refuse(*errand, Failure::new(FailureKind::Expired, reason), runner)).await
        }
    }
}

/// A record that waits for its conversation takes no turn from one that could go.
async fn await_turn(errand: &Errand, claim: &Claim) -> Option<Turn> {
    if let Some(cue) = errand.cue() {
        Box::pin(cue.due(&errand.stage)).await?;
    }
    errand.stage.gate.wait(claim).await
}

/// For a record that fails before its turn. A reader of its chunks is told too.
pub async fn refuse(errand: Errand, failure: Failure, runner: (Source, Epoch)) -> Result<Option<Held>, Halt> {
    if let Some(tokens) = &errand.stage.tokens {
        let stream = Box::pin(Stream::open(Some(tokens), errand.id, &errand.record, runner)).await?;
        Box::pin(stream.close(Err(failure.kind))).await?;
    }
    Ok(Some(errand.fail(failure)))
}

/// By its timestamp, but no less than its time on this node: it may have none, or one from a clock that is ahead.
fn age(errand: &Errand) -> Duration {
    let stamped_ms = if errand.record.timestamp < 0 { 0 } else { now_ms().saturating_sub(errand.record.timestamp) };
    Duration::from_millis(stamped_ms.max(0) as u64).max(errand.arrived().elapsed())
}

async fn go_through(mut errand: Errand, claim: Claim, turn: Turn, runner: (Source, Epoch)) -> Result<Held, Halt> {
    let stage = errand.stage.clone();
    if let Some(indexer) = &stage.indexer {
        return Box::pin(indexer.embed(errand)).await;
    }
    let mut stream = Stream::open(stage.tokens.as_ref(), errand.id, &errand.record, runner).await?;
    stream.tap(&errand);
    // Once, so that every attempt sees the same context.
    let mut setback = enrich::gather(&mut errand, &claim).await.err();
    let (outcome, text) = loop {
        let ended = match (setback.take(), part_for(&errand, &claim)) {
            (Some(setback), _) => Err(setback),
            (None, Some(part)) => ask(&mut errand, &part, &claim, &turn, &mut stream).await,
            (None, None) => shape(&mut errand, &claim).await.map(|product| (product, String::new())),
        };
        match ended {
            Ok((product, text)) => break (Ok(product), text),
            Err(Setback::Failure(failure)) if errand.cue().is_some_and(|cue| cue.makes_room_after(&failure)) => {}
            Err(Setback::Failure(failure)) => break (Err(failure), String::new()),
            Err(Setback::Superseded) => {}
            Err(Setback::Halt(halt)) => return Err(halt),
        }
    };
    drop(turn);
    let held = match outcome {
        Ok(product) => errand.succeed(product),
        Err(failure) => errand.fail(failure),
    };
    stream.close(held.outcome.failure.map_or(Ok(&text), Err)).await?;
    Ok(held)
}

fn part_for(errand: &Errand, claim: &Claim) -> Option<Arc<Part>> {
    errand.stage.cast().part_for(claim.tenant.as_deref(), &errand.record, errand.id).cloned()
}

/// Also gives the answer's text, if it has one.
async fn ask(
    errand: &mut Errand,
    part: &Arc<Part>,
    claim: &Claim,
    turn: &Turn,
    stream: &mut Stream,
) -> Result<(Product, String), Setback> {
    stream.check()?;
    let (stage, id) = (errand.stage.clone(), errand.id);
    errand.give_to(part);
    let question = prepare(errand, part.clone(), claim.tenant.clone()).await;
    errand.timeline().prepared = Instant::now();
    let question = Arc::new(question?.inspect_err(|_| errand.ascribe_to(part))?);
    guard(errand, Side::Input, || question.text(stage.pipeline.spec.system.as_deref()), claim).await?;

    let found = consult(&stage, &question, claim, id.seed()).await;
    let hit = found.as_ref().and_then(Found::hit);
    let answer = if let Some(hit) = hit {
        // A version that has since been replaced may have sent the start of another text.
        stream.begin();
        hit.answer.clone()
    } else {
        let load_before = part.load();
        let asked = tokio::select! {
            biased;
            asked = retry::ask(&stage, &question.model.model, &question.prepared, claim.priority, || stream.begin()) => asked,
            () = passed_over(errand, part, claim) => Err(Setback::Superseded),
        };
        let answer = asked.inspect_err(blame(errand, part, &[FailureKind::Model, FailureKind::Request]))?;
        turn.charge(answer.response.prompt_tokens + answer.completion_tokens);
        errand.note_answer(part, &question, &answer, load_before.max(part.load()));
        answer
    };
    let json = conform(&stage, &question, &answer).await.map_err(Setback::from);
    let json = json.inspect_err(blame(errand, part, &[FailureKind::Schema]))?;
    let guarded = guard(errand, Side::Output, || written(&answer), claim).await;
    guarded.inspect_err(blame(errand, part, &[FailureKind::Rejected]))?;
    let verdict = replay::weigh(&stage, &question, &answer).await?;

    let reply = Reply { answer: &answer, json: json.as_ref(), attempt: stream.attempt(), hit, verdict };
    let value = result::write(&stage, id, &question, reply, errand.timeline())?;
    let product = judge(stage.clone(), question, value).await.map_err(Setback::from);
    let product = product.inspect_err(blame(errand, part, &[FailureKind::Rejected]))?;
    errand.ascribe_to(part);
    // Only now, so that a redrive of what has failed a check asks the model again.
    if let Some(Found::Miss(vacancy)) = found {
        vacancy.fill(&answer).await;
    }
    Ok((product, text_of(&answer).to_owned()))
}

/// Lays a failure of one of these `kinds` at the model's door.
fn blame(errand: &mut Errand, part: &Part, kinds: &[FailureKind]) -> impl FnOnce(&Setback) {
    move |setback| {
        if matches!(setback, Setback::Failure(failure) if kinds.contains(&failure.kind)) {
            errand.ascribe_to(part);
        }
    }
}

/// Resolves once the model is out, and the record would no longer be given to it.
async fn passed_over(errand: &Errand, part: &Part, claim: &Claim) {
    loop {
        sleep(RECAST_PERIOD).await;
        if part.is_out() && part_for(errand, claim).is_some_and(|now| now.name() != part.name()) {
            return;
        }
    }
}

async fn judge(stage: Arc<Stage>, question: Arc<Question>, value: Bytes) -> Result<Product, Failure> {
    match stage.recipe.judges() {
        true => workshop::attempt(move || stage.recipe.judge(&question.reading, value)).await,
        false => stage.recipe.judge(&question.reading, value),
    }
}

/// The inner failure is one that the model is to blame for.
async fn prepare(
    errand: &Errand,
    part: Arc<Part>,
    tenant: Option<Arc<str>>,
) -> Result<Result<Question, Failure>, Failure> {
    let (model, stage, seed) = (part.loaded.clone(), errand.stage.clone(), errand.id.seed());
    let (record, background) = (errand.record.clone(), errand.background.clone());
    let past = OptionFuture::from(errand.cue().map(|cue| cue.clone().recall(&errand.stage))).await;
    workshop::attempt(move || {
        let reading = stage.recipe.read_with(&record, background)?;
        let mut request = stage.recipe.request(&reading, seed)?;
        let (prepared, memory) = match conversation::prepare(&mut request, past, &model.model)? {
            Err(error) if part.is_alone_in_refusing(&request) => return Ok(Err(error.into())),
            prepared => prepared?,
        };
        let (pipeline, model_name) = (&stage.pipeline, part.name().clone());
        let key = |_| Key::of(pipeline.id, tenant.as_deref(), &model.version, &request, &prepared, seed);
        // A record that fails to name its tenant could be anyone's.
        let cache = pipeline.spec.cache.as_ref().filter(|_| tenant.is_some() || pipeline.spec.tenant.is_none());
        Ok(Ok(Question { key: cache.and_then(key), prepared, reading, request, memory, model, model_name }))
    })
    .await
}

/// The first choice's JSON, if the answer was asked to have a schema. Every choice must fit it, or else call tools.
async fn conform(stage: &Arc<Stage>, question: &Question, answer: &Answer) -> Result<Option<Value>, Failure> {
    let Some(format) = question.request.sampling.response_format.clone() else { return Ok(None) };
    let (stage, outputs) = (stage.clone(), Vec::from_iter(answer.outputs().cloned()));
    let check = move |output: &Output| match output {
        Output::Text { finish_reason: FinishReason::ToolCalls, .. } => Ok(None),
        _ => stage.recipe.conform(&format, output).map(Some),
    };
    workshop::attempt(move || Ok(outputs.iter().map(check).collect::<Result<Vec<_>, _>>()?.swap_remove(0))).await
}

/// For a pipeline without a model, whose records take turns all the same.
async fn shape(errand: &mut Errand, claim: &Claim) -> Result<Product, Setback> {
    let (stage, record, background) = (errand.stage.clone(), errand.record.clone(), errand.background.clone());
    let is_reshaped = stage.pipeline.spec.value.is_some();
    let shaped = workshop::attempt(move || {
        let reading = stage.recipe.read_with(&record, background)?;
        Ok((stage.recipe.shape(&record, &reading)?, reading.decoded))
    });
    let shaped = shaped.await;
    errand.timeline().prepared = Instant::now();
    let (product, input) = shaped?;
    guard(errand, Side::Input, || input.prose(), claim).await?;
    let output = || if is_reshaped { prose(Format::Json, &product.value) } else { input.prose() };
    guard(errand, Side::Output, output, claim).await?;
    Ok(product)
}

async fn guard(errand: &mut Errand, side: Side, text: impl FnOnce() -> String, claim: &Claim) -> Result<(), Setback> {
    let began = Instant::now();
    guards::check(&errand.stage, side, text, claim.priority).await?;
    errand.timeline().guarding += began.elapsed();
    Ok(())
}

fn text_of(answer: &Answer) -> &str {
    if let Output::Text { text, .. } = &answer.response.output { text } else { "" }
}
