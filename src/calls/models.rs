//! Calls to models, each put to a node that has the model. Nothing of them is kept, so a lost node's go to the next.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::ears::Ear;
use super::ledger::Share;
use super::relay::{Cargo, Conversation, Message, Query};
use super::{CallError, CallErrorKind, Parts};
use crate::cluster::NodeId;
use crate::cluster::view::Phase;
use crate::manifest::Name;
use crate::models::{AskError, LoadedModel, Served, is_needed};
use crate::pipeline::direct::{Direct, DirectError};
use crate::pipeline::{Phrase, Voice};
use crate::telemetry::Health;

/// How soon a request that waits for a model notices that it has broken.
const OUTAGE_PERIOD: Duration = Duration::from_millis(250);
/// A version is retired a moment before the next takes its name.
const SUCCESSION_PAUSE: Duration = Duration::from_millis(50);
/// How often a call may lose its node. With the pauses, that is longer than the view takes to notice a dead one.
const LOSSES_MAX: usize = 8;
const LOSS_PAUSE: Duration = Duration::from_millis(200);
/// How long a call that has lost its node waits for one that has the model.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub struct Consult {
    pub model: Name,
    /// Each with its id.
    pub bodies: Vec<(String, Cargo)>,
    pub priority: i32,
    /// The same wherever it is put, so that a second attempt can carry on a text.
    pub seed: u64,
    pub streams: bool,
}

/// Results come in the order of their bodies. A failure is the last.
#[derive(Serialize, Deserialize)]
pub enum Word {
    Phrases(Vec<Phrase>),
    Result(Cargo),
    Failed(CallError),
}

impl Message for Consult {
    fn cargo(&mut self) -> Vec<&mut Cargo> {
        self.bodies.iter_mut().map(|(_, body)| body).collect()
    }
}

impl Message for Word {
    fn cargo(&mut self) -> Vec<&mut Cargo> {
        if let Word::Result(value) = self { vec![value] } else { Vec::new() }
    }
}

/// The nodes that should have a model. This one is first, and the others share the load.
pub fn hosts(parts: &Parts, model: &Name) -> Vec<NodeId> {
    let (catalog, picture) = (parts.site.metadata.catalog(), parts.site.metadata.view().picture());
    let is_able = |node| picture.heard(node).is_some_and(|it| node == picture.node || it.phase != Phase::Stopping);
    let members = catalog.nodes.iter().filter(|(_, member)| is_needed(&catalog, model, &member.profile.labels));
    let mut hosts = Vec::from_iter(members.map(|(&node, _)| node).filter(|&node| is_able(node)));
    hosts.shuffle(&mut rand::rng());
    hosts.sort_by_key(|&node| node != picture.node);
    hosts
}

/// The model, if it can be asked on this node now.
pub fn find(parts: &Parts, name: &Name) -> Result<LoadedModel, CallError> {
    match parts.roster.get(name) {
        Ok(loaded) if loaded.model.is_stopped() => Err(unavailable(name, "has stopped, and is being loaded again")),
        Ok(loaded) => loaded.model.outage().map_or(Ok(loaded), |outage| Err(unavailable(name, &outage))),
        Err(Health::Failed { .. }) => Err(unavailable(name, "could not be loaded; `fatwood status` says why")),
        Err(_) => Err(unavailable(name, "is still being loaded")),
    }
}

fn unavailable(model: &Name, state: &str) -> CallError {
    CallError::new(CallErrorKind::Unavailable, format!("the model {model:?} {state}"))
}

/// The nodes that one call has been put to.
#[derive(Default)]
struct Round {
    tried: Vec<NodeId>,
    /// Those that have said so. The others were lost, and may only have stalled.
    unable: Vec<NodeId>,
}

impl Round {
    async fn next(&mut self, parts: &Parts, model: &Name) -> Option<NodeId> {
        let losses = self.tried.len() - self.unable.len();
        let choose = || {
            let able = hosts(parts, model).into_iter().filter(|node| !self.unable.contains(node));
            able.min_by_key(|node| self.tried.iter().filter(|&tried| tried == node).count())
        };
        let node = match losses {
            0 => choose()?,
            LOSSES_MAX.. => return None,
            _ => {
                sleep(LOSS_PAUSE).await;
                timeout(ABSENCE_PATIENCE, parts.site.metadata.view().wait_for(|_| choose())).await.ok()?
            }
        };
        self.tried.push(node);
        Some(node)
    }
}

impl Consult {
    /// Gives a result for each body.
    pub async fn put(mut self, parts: &Arc<Parts>, ear: Option<&Ear>, share: &Share) -> Result<Vec<Bytes>, CallError> {
        let (mut results, mut setback) = (Vec::new(), unavailable(&self.model, "is on no node that is up"));
        let mut round = Round::default();
        while let Some(node) = round.next(parts, &self.model).await {
            setback = unavailable(&self.model, &format!("is on node {node}, which does not answer"));
            let Ok(mut conversation) = Conversation::open(parts, node, self.clone()).await else { continue };
            let mut answered = 0;
            while let Some(word) = conversation.next().await {
                match word {
                    Word::Phrases(phrases) => ear.map_or((), |ear| ear.hear(phrases)),
                    Word::Result(Cargo { bytes }) => {
                        share.grow(bytes.len())?;
                        results.push(bytes);
                        answered += 1;
                        if answered == self.bodies.len() {
                            return Ok(results);
                        }
                    }
                    Word::Failed(error) if error.kind == CallErrorKind::Unavailable => {
                        round.unable.push(node);
                        setback = error;
                    }
                    Word::Failed(error) => return Err(error),
                }
            }
            self.bodies.drain(..answered);
        }
        Err(setback)
    }

    async fn answer(&self, parts: &Parts, place: usize, asker: &mpsc::Sender<Word>) -> Result<Bytes, CallError> {
        let (Consult { model: name, priority, seed, .. }, (id, body)) = (self, &self.bodies[place]);
        loop {
            let (loaded, voice) = (find(parts, name)?, Arc::<Voice>::default());
            let model = loaded.model.clone();
            let direct = Direct { name: name.clone(), loaded, priority: *priority, seed: *seed };
            let speak = async { while asker.send(Word::Phrases(voice.next().await)).await.is_ok() {} };
            let listener = self.streams.then(|| voice.listener());
            let answered = tokio::select! {
                answered = direct.answer(id.clone(), body.bytes.clone(), listener) => answered,
                outage = outage_of(&model) => return Err(unavailable(name, &outage)),
                () = speak => return Err(CallError::stopping()),
            };
            let (kind, problem) = match answered {
                Ok(result) => return Ok(result),
                Err(DirectError::Failed(failure)) => return Err(failure.into()),
                Err(DirectError::Unanswered(error)) => match error {
                    AskError::Superseded => {
                        sleep(SUCCESSION_PAUSE).await;
                        continue;
                    }
                    AskError::Stopped | AskError::Interrupted => (CallErrorKind::Unavailable, error),
                    AskError::TooLong(_) => (CallErrorKind::TooLong, error),
                    AskError::Refused(_) => (CallErrorKind::Invalid, error),
                    AskError::Failed(_) => (CallErrorKind::Model, error),
                },
            };
            return Err(CallError::new(kind, problem));
        }
    }
}

/// A pipeline's record waits an outage out. A caller is better served by an error.
async fn outage_of(model: &Served) -> String {
    loop {
        sleep(OUTAGE_PERIOD).await;
        if let Some(outage) = model.outage() {
            return outage;
        }
    }
}

impl Query for Consult {
    const NAME: &'static str = "calls.consult";
    type Said = Word;

    async fn run(self, parts: Arc<Parts>, asker: mpsc::Sender<Word>) {
        // Enough to fill the model's batches. More would only stand in other callers' way.
        let at_once = parts.roster.get(&self.model).map_or(1, |loaded| loaded.model.capacity().max(1));
        let answers = stream::iter(0..self.bodies.len()).map(|place| self.answer(&parts, place, &asker));
        let mut answers = std::pin::pin!(answers.buffered(at_once));
        while let Some(answer) = answers.next().await {
            let is_last = answer.is_err();
            let word = answer.map_or_else(Word::Failed, |bytes| Word::Result(Cargo { bytes }));
            if asker.send(word).await.is_err() || is_last {
                return;
            }
        }
    }
}
