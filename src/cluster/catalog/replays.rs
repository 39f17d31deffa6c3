//! A pipeline's latest replays. While one is under way, it has an aide for each output topic that it reads.

use std::ops::Range;

use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};

use super::aides::named;
use super::plan::Draft;
use super::{AideError, Catalog, CatalogError, Change, Chore, Kind, Milestone, Occasion, Pipeline, PipelineId, Rerun};
use crate::cluster::now_ms;
use crate::manifest::{Guard, Included, KeyError, Manifest, Name, PipelineSpec, Side};

/// For each pipeline.
const KEPT_MAX: usize = 20;
const RUNNING_MAX: usize = 4;
/// For a prompt, and for a system message.
const TEXT_BYTES_MAX: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub number: u32,
    pub terms: ReplayTerms,
    pub output: Name,
    pub dead_letter: Name,
    /// The ids of its outcomes begin with one of these.
    pub aides: Vec<PipelineId>,
    /// How many offsets it reads. Not all need be results of its pipeline.
    pub total: i64,
    pub state: ReplayState,
    pub started_ms: i64,
    pub ended_ms: Option<i64>,
}

/// What was asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayTerms {
    pub model: Name,
    pub prompt: Option<String>,
    pub system: Option<String>,
    pub from_ms: Option<i64>,
    pub to_ms: Option<i64>,
    pub judge: Option<Judge>,
}

/// A classifier that gives each answer its score for `label`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Judge {
    pub model: Name,
    pub label: String,
    pub reads_question: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplayState {
    Running,
    Finished,
    Cancelled,
}

impl Catalog {
    /// Oldest first.
    pub fn replays(&self, of: &Pipeline) -> &[Replay] {
        self.replays.get(&of.id).map_or(&[], Vec::as_slice)
    }

    pub fn running_replays(&self, of: &Pipeline) -> impl Iterator<Item = &Replay> + use<'_> {
        self.replays(of).iter().filter(|replay| replay.state == ReplayState::Running)
    }

    pub fn replay(&self, of: &Pipeline, number: u32) -> Result<&Replay, CatalogError> {
        let found = self.replays(of).iter().find(|replay| replay.number == number);
        found.ok_or_else(|| AideError::UnknownReplay { of: of.name.clone(), number }.into())
    }

    /// None once it has ended.
    pub fn aides_in<'a>(&'a self, replay: &'a Replay) -> impl Iterator<Item = &'a Pipeline> {
        self.pipelines.values().filter(|pipeline| replay.aides.contains(&pipeline.id))
    }

    /// Plans to replay `ranges` of the partitions of each topic, and gives the replay's number.
    pub fn start_replay(
        &self,
        of: &Pipeline,
        terms: &ReplayTerms,
        output: Option<&Name>,
        ranges: &[(Name, Vec<Range<Offset>>)],
    ) -> Result<(Vec<Change>, u32), CatalogError> {
        self.check_replay(of, terms, output)?;
        let too_long = |problem| KeyError::new(format!("pipelines.{}", of.name), problem);
        let (number, [stem, dead_letter]) = self.next_replay(of).map_err(too_long)?;
        let output = output.unwrap_or(&stem);
        let length = |ranges: &[Range<Offset>]| ranges.iter().map(|it| (it.end - it.start).max(0)).sum::<i64>();

        let manifest = Manifest::default();
        let (mut draft, mut aides, mut total) = (Draft::new(self, &manifest), Vec::new(), 0);
        for (input, ranges) in ranges.iter().filter(|(_, ranges)| length(ranges) > 0) {
            let name = if aides.is_empty() { stem.clone() } else { named(&stem, input.as_str()).map_err(too_long)? };
            let spec = terms.shape(self.rerun_spec(of, &terms.model, input, [output, &dead_letter]));
            let judge_reads_question = terms.judge.as_ref().is_some_and(|judge| judge.reads_question);
            let occasion = Occasion::Replay { number, ranges: ranges.clone(), judge_reads_question };
            let put = draft.put_aide(name.clone(), &spec, of, Chore::Rerun(Rerun::new(of, &terms.model, occasion)));
            put.map_err(|problem| KeyError::new("output", problem))?;
            aides.push(draft.after.pipelines[&name].id);
            total += length(ranges);
        }
        if aides.is_empty() {
            return Err(AideError::NoResults(of.name.clone()).into());
        }
        let mut changes = draft.finish().map_err(|error| KeyError::new("output", error.problem))?;

        let mut replays = self.replays(of).to_vec();
        if let Some(oldest) = replays.iter().position(|it| it.ended_ms.is_some()).filter(|_| replays.len() >= KEPT_MAX)
        {
            replays.remove(oldest);
        }
        let (terms, output, state) = (terms.clone(), output.clone(), ReplayState::Running);
        let started = Milestone::ReplayStarted { replay: number, model: terms.model.clone() };
        replays.push(Replay {
            number,
            terms,
            output,
            dead_letter,
            aides,
            total,
            state,
            started_ms: now_ms(),
            ended_ms: None,
        });
        changes.extend([Change::PutReplays(of.id, replays), started.of(&of.name, "on request")]);
        Ok((changes, number))
    }

    /// Plans nothing if it has ended.
    pub fn cancel_replay(&self, of: &Pipeline, number: u32) -> Result<Vec<Change>, CatalogError> {
        let replay = self.replay(of, number)?;
        let cancelled = Milestone::ReplayCancelled { replay: number, model: replay.terms.model.clone() };
        Ok(self.end_replay(of, replay, ReplayState::Cancelled, cancelled.of(&of.name, "on request")))
    }

    /// Plans nothing if it has ended.
    pub fn finish_replay(&self, of: &Pipeline, replay: &Replay) -> Vec<Change> {
        let finished = Milestone::ReplayFinished { replay: replay.number, model: replay.terms.model.clone() };
        self.end_replay(of, replay, ReplayState::Finished, finished.of(&of.name, "each of its results has an outcome"))
    }

    /// Announces the end of those that go with their pipeline.
    pub(super) fn abandon_replays(&self, of: &Pipeline, reason: &str) -> Vec<Change> {
        let cancelled = |it: &Replay| Milestone::ReplayCancelled { replay: it.number, model: it.terms.model.clone() };
        self.running_replays(of).map(|replay| cancelled(replay).of(&of.name, reason)).collect()
    }

    fn end_replay(&self, of: &Pipeline, replay: &Replay, state: ReplayState, news: Change) -> Vec<Change> {
        let mut replays = self.replays(of).to_vec();
        let running = replays.iter_mut().find(|it| it.aides == replay.aides && it.state == ReplayState::Running);
        let Some(ended) = running else { return Vec::new() };
        (ended.state, ended.ended_ms) = (state, Some(now_ms()));
        let gone = self.aides_in(replay).map(|aide| Change::Remove(Kind::Pipeline, aide.name.clone()));
        gone.chain([Change::PutReplays(of.id, replays), news]).collect()
    }

    /// Finds the faults that show without the models or the log.
    pub fn check_replay(&self, of: &Pipeline, terms: &ReplayTerms, output: Option<&Name>) -> Result<(), CatalogError> {
        let refuse = |key: &str, problem: String| Err(KeyError::new(key, problem).into());
        let needed = [(Included::Request, "request")].into_iter();
        for (part, name) in needed.chain(terms.prompt.as_ref().map(|_| (Included::Input, "input"))) {
            if !of.spec.include.contains(&part) {
                let problem = format!("this replay needs each result's {name}, which the pipeline leaves out");
                return refuse(&format!("pipelines.{}.include", of.name), problem);
            }
        }
        for (key, text) in [("prompt", &terms.prompt), ("system", &terms.system)] {
            if text.as_ref().is_some_and(|text| text.len() > TEXT_BYTES_MAX) {
                return refuse(key, format!("the limit is {TEXT_BYTES_MAX} bytes"));
            }
        }
        for model in [&terms.model].into_iter().chain(terms.judge.as_ref().map(|judge| &judge.model)) {
            self.find(Kind::Model, model.as_str())?;
        }
        let is_taken = |topic: &Name| {
            self.pipelines.values().any(|it| it.spec.input == *topic || it.written().any(|written| written == topic))
        };
        if let Some(taken) = output.filter(|&topic| is_taken(topic)) {
            return refuse("output", format!("a replay needs a topic of its own, and {taken:?} is a pipeline's"));
        } else if self.running_replays(of).count() >= RUNNING_MAX {
            return Err(AideError::TooManyReplays { of: of.name.clone(), limit: RUNNING_MAX }.into());
        }
        Ok(())
    }

    /// Its number, and the names of its topics. A former pipeline of the same name may have left some behind.
    fn next_replay(&self, of: &Pipeline) -> Result<(u32, [Name; 2]), String> {
        let mut number = self.replays(of).last().map_or(0, |last| last.number);
        loop {
            number += 1;
            let stem = named(&of.name, &format!("replay-{number}"))?;
            let names = [stem.clone(), named(&stem, "dlq")?];
            if !self.pipelines.contains_key(&stem) && names.iter().all(|name| !self.topics.contains_key(name)) {
                return Ok((number, names));
            }
        }
    }
}

impl ReplayTerms {
    fn shape(&self, spec: PipelineSpec) -> PipelineSpec {
        let as_guard =
            |Judge { model, label, .. }: Judge| Guard { model, label, above: 0.0, check: vec![Side::Output] };
        PipelineSpec {
            prompt: self.prompt.clone(),
            system: self.system.clone(),
            guards: Vec::from_iter(self.judge.clone().map(as_guard)),
            priority: i32::MIN,
            ..spec
        }
    }
}
