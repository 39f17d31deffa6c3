//! Checks what a replay is asked to do against its models, finds the offsets that it covers, and starts it.

use std::ops::Range;

use fatwood_engine::Task;
use fatwood_storage::Offset;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::progress::PARTITIONS_AT_ONCE;
use super::{ReplayError, ReplayStatus, Replays, unled};
use crate::cluster::catalog::{Catalog, Judge, Kind, PartitionId, Pipeline, ReplayTerms};
use crate::manifest::{KeyError, Name};
use crate::partition::orders::FindHeld;
use crate::partition::{Mark, OrderError, Scan};
use crate::pipeline::Skills;
use crate::record::{Names, Sight, Template};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayOrder {
    /// The live one, if none is given.
    pub model: Option<Name>,
    pub prompt: Option<String>,
    pub system: Option<String>,
    pub from_ms: Option<i64>,
    pub to_ms: Option<i64>,
    pub judge: Option<Name>,
    /// Needless for a judge that has only one.
    pub judge_label: Option<String>,
    pub judge_reads_question: bool,
    pub output: Option<Name>,
}

impl Replays {
    /// It does not wait for any answer.
    pub async fn begin(&self, name: &str, order: ReplayOrder) -> Result<ReplayStatus, ReplayError> {
        loop {
            let catalog = self.current_catalog().await?;
            let pipeline = catalog.pipeline(name)?;
            let terms = self.terms(&catalog, pipeline, &order).await?;
            catalog.check_replay(pipeline, &terms, order.output.as_ref())?;
            let (topics, mut ranges) = (catalog.result_topics(pipeline), Vec::new());
            for topic in &topics {
                let asked = Vec::from_iter(topic.partitions().map(|id| self.range(&catalog, id, &terms)));
                ranges
                    .push((topic.name.clone(), stream::iter(asked).buffered(PARTITIONS_AT_ONCE).try_collect().await?));
            }
            let start = self.metadata.update(|now| {
                let still_has = topics.iter().all(|topic| now.topic_by_id(topic.id).is_some());
                match now.pipelines.get(name).filter(|it| it.id == pipeline.id && still_has) {
                    Some(pipeline) => now
                        .start_replay(pipeline, &terms, order.output.as_ref(), &ranges)
                        .map(|(changes, number)| (changes, Some(number))),
                    None => Ok((Vec::new(), None)),
                }
            });
            if let Some(number) = start.await? {
                self.metadata.spread().await;
                return self.status(name, number).await;
            }
        }
    }

    async fn terms(&self, catalog: &Catalog, of: &Pipeline, order: &ReplayOrder) -> Result<ReplayTerms, ReplayError> {
        let refuse = |key: &str, problem: String| Err(KeyError::new(key, problem).into());
        let Some(live) = catalog.live_model(of).filter(|_| of.aide.is_none()) else {
            let what = of.aide.as_ref().map_or("has no model".to_owned(), |aide| format!("only {aide}"));
            return refuse(&format!("pipelines.{}", of.name), format!("it {what}, so it cannot be replayed"));
        };
        let names = Names::of(&of.spec);
        let compile = |prompt| Template::seeing(Sight::Enriched(&names), prompt, of.spec.format).map(drop);
        if order.from_ms.zip(order.to_ms).is_some_and(|(from, to)| from >= to) {
            return refuse("from", "this must be before the time that it runs to".to_owned());
        } else if let Some(Err(error)) = order.prompt.as_deref().map(compile) {
            return refuse("prompt", error.to_string());
        } else if order.judge.is_none() && (order.judge_label.is_some() || order.judge_reads_question) {
            return refuse("judge", "name the model that is to score the answers".to_owned());
        }
        let model = order.model.as_ref().unwrap_or(live);
        let task = self.skills(catalog, "model", model).await?.task;
        // A live model that cannot be loaded is a good reason to try another.
        if let Ok(Skills { task: theirs, .. }) = self.skills(catalog, "model", live).await
            && theirs != task
        {
            return refuse("model", format!("the task of {model:?} is {task}, and that of the pipeline is {theirs}"));
        }
        let for_texts = [("system", order.system.is_some()), ("judge", order.judge.is_some())];
        if let Some((key, _)) = for_texts.into_iter().find(|&(_, is_given)| is_given && task != Task::Generate) {
            return refuse(key, format!("this is for models that generate, and the task of {model:?} is {task}"));
        }
        let judge = match &order.judge {
            Some(judge) => Some(appoint(judge, self.skills(catalog, "judge", judge).await?, order)?),
            None => None,
        };
        let (prompt, system) = (order.prompt.clone(), order.system.clone());
        Ok(ReplayTerms { model: model.clone(), prompt, system, from_ms: order.from_ms, to_ms: order.to_ms, judge })
    }

    async fn skills(&self, catalog: &Catalog, key: &str, model: &Name) -> Result<Skills, ReplayError> {
        catalog.find(Kind::Model, model.as_str()).map_err(|error| KeyError::new(key, error))?;
        let skills = self.deployer.skills_of(&catalog.models[model], catalog).await?;
        skills.ok_or_else(|| ReplayError::Untried(model.clone()))
    }

    /// The time index finds its ends, so what lies before them is never read.
    async fn range(
        &self,
        catalog: &Catalog,
        id: PartitionId,
        terms: &ReplayTerms,
    ) -> Result<Range<Offset>, ReplayError> {
        let held = self.courier.send(id, FindHeld).await.map_err(unled(catalog, id))?;
        let start = self.offset_at(id, terms.from_ms).await.map_err(unled(catalog, id))?.unwrap_or(held.start);
        let end = self.offset_at(id, terms.to_ms).await.map_err(unled(catalog, id))?.unwrap_or(held.end).min(held.end);
        Ok(start.min(end)..end)
    }

    async fn offset_at(&self, partition: PartitionId, time_ms: Option<i64>) -> Result<Option<Offset>, OrderError> {
        let Some(time_ms) = time_ms else { return Ok(None) };
        // A scan that ends before it begins only finds its place.
        let mut scan = Scan::new(&self.courier, partition, Mark::Time(time_ms.max(0))).until(Offset::ZERO);
        scan.next(|_| None::<()>).await?;
        Ok(if let Mark::At(offset) = scan.mark() { Some(offset) } else { None })
    }
}

fn appoint(model: &Name, Skills { task, labels, .. }: Skills, order: &ReplayOrder) -> Result<Judge, KeyError> {
    if task != Task::Classify {
        return Err(KeyError::new("judge", format!("a judge classifies, and the task of {model:?} is {task}")));
    }
    let only = labels.first().filter(|_| labels.len() == 1);
    match order.judge_label.as_ref().or(only).filter(|label| labels.contains(label)) {
        Some(label) => {
            Ok(Judge { model: model.clone(), label: label.clone(), reads_question: order.judge_reads_question })
        }
        None => {
            let problem = format!("name the label of {model:?} that marks a good answer; it has {}", labels.join(", "));
            Err(KeyError::new("judge_label", problem))
        }
    }
}
