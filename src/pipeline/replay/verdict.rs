//! Has a replay's judge score both answers.

use fatwood_engine::{Input, Output, Request};
use futures::future::try_join;
use serde::{Deserialize, Serialize};

use crate::cluster::catalog::Occasion;
use crate::manifest::Guard;
use crate::models::Answer;
use crate::pipeline::failure::Setback;
use crate::pipeline::question::Question;
use crate::pipeline::stage::Stage;
use crate::pipeline::{retry, workshop};

/// The judge's score for its label.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub original: f32,
    pub replayed: f32,
}

/// `None` without a judge, or if it fails on either answer. That does not cost the record its result.
pub async fn weigh(stage: &Stage, question: &Question, answer: &Answer) -> Result<Option<Verdict>, Setback> {
    let (Some(retained), Some(judge)) = (&question.reading.retained, stage.pipeline.spec.guards.first()) else {
        return Ok(None);
    };
    let (Some(original), Output::Text { text: replayed, .. }) = (&retained.original.text, &answer.response.output)
    else {
        return Ok(None);
    };
    let occasion = stage.pipeline.rerun().map(|rerun| &rerun.occasion);
    let reads_question = matches!(occasion, Some(Occasion::Replay { judge_reads_question: true, .. }));
    let lead = if reads_question { format!("{}\n\n", last_turn(&question.request.input)) } else { String::new() };
    let [original, replayed] = [original, replayed].map(|text| score(stage, judge, format!("{lead}{text}")));
    match Box::pin(try_join(original, replayed)).await {
        Ok((original, replayed)) => {
            Ok(original.zip(replayed).map(|(original, replayed)| Verdict { original, replayed }))
        }
        Err(Setback::Failure(_)) => Ok(None),
        Err(setback) => Err(setback),
    }
}

/// What was asked, without the conversation before it.
pub fn last_turn(input: &Input) -> &str {
    match input {
        Input::Chat(messages) => messages.last().map_or("", |message| &message.content),
        Input::Completion(text) | Input::Text(text) => text,
    }
}

async fn score(stage: &Stage, judge: &Guard, text: String) -> Result<Option<f32>, Setback> {
    let model = stage.model(&judge.model).model;
    let (preparer, request) =
        (model.clone(), Request { input: Input::Text(text), sampling: Default::default(), truncate: true });
    let prepared = workshop::attempt(move || Ok(preparer.prepare(&request)?)).await?;
    let answer = retry::ask(stage, &model, &prepared, stage.pipeline.spec.priority, || None).await?;
    let Output::Scores(scores) = answer.response.output else { return Ok(None) };
    Ok(scores.into_iter().find(|(label, score)| *label == judge.label && score.is_finite()).map(|(_, score)| score))
}
