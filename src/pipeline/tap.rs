//! An answer's text on its way to a caller who waits for it, from one node's memory to another's.
//!
//! The caller's node puts its [`Address`] in the record, so whichever runner works that record knows where to speak.
//! Nothing here outlasts its attempt: the caller gets all that it has missed from the result.

use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::{Listener, TokenLogprob};
use fatwood_storage::batch::{Header, Record};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::outcome::OutcomeId;
use crate::cluster::NodeId;
use crate::cluster::catalog::PipelineId;
use crate::cluster::peers::{Call, Lane, Peers};

pub const CALLER_HEADER: &str = "fatwood.caller";
const RETRY_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Address {
    /// Other pipelines may read the same record.
    pub pipeline: PipelineId,
    pub node: NodeId,
    pub ear: u64,
}

/// A part of one choice's text, and where in it that belongs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Phrase {
    pub choice: usize,
    pub text_from: usize,
    pub text: String,
    pub logprobs_from: usize,
    pub logprobs: Vec<TokenLogprob>,
}

/// The answer says whether the caller still listens.
#[derive(Clone, Serialize, Deserialize)]
pub struct Speech {
    pub ear: u64,
    pub id: String,
    pub phrases: Vec<Phrase>,
}

impl Call for Speech {
    const NAME: &'static str = "pipeline.speech";
    const LANE: Lane = Lane::Data;
    type Answer = bool;
}

/// One attempt's text. The model's thread never waits for it, and what is not taken at once merges.
#[derive(Default)]
pub struct Voice {
    /// One for each choice.
    unspoken: Mutex<Vec<Phrase>>,
    has_text: Notify,
}

pub(super) struct Tap {
    peers: Peers,
    address: Address,
    id: OutcomeId,
    speaking: Option<AbortOnDropHandle<()>>,
}

impl Address {
    pub fn header(self) -> Header {
        let value = format!("{}-{}-{:x}", self.pipeline, self.node.0, self.ear);
        Header { key: CALLER_HEADER.into(), value: Some(value.into()) }
    }

    fn of(record: &Record) -> Option<Address> {
        let header = record.headers.iter().rfind(|header| header.key == CALLER_HEADER)?;
        let mut parts = str::from_utf8(header.value.as_deref()?).ok()?.split('-');
        let (pipeline, node) = (PipelineId(parts.next()?.parse().ok()?), NodeId(parts.next()?.parse().ok()?));
        Some(Address { pipeline, node, ear: u64::from_str_radix(parts.next()?, 16).ok()? })
    }
}

impl Voice {
    pub fn listener(self: &Arc<Self>) -> Listener {
        let voice = self.clone();
        Arc::new(move |piece| {
            let mut unspoken = voice.unspoken.lock();
            for choice in unspoken.len()..=piece.choice {
                unspoken.push(Phrase { choice, ..Phrase::default() });
            }
            unspoken[piece.choice].text.push_str(piece.text);
            unspoken[piece.choice].logprobs.extend_from_slice(piece.logprobs);
            voice.has_text.notify_one();
        })
    }

    /// Cancel-safe.
    pub async fn next(&self) -> Vec<Phrase> {
        loop {
            let phrases = Vec::from_iter(self.unspoken.lock().iter_mut().filter_map(Phrase::take));
            if !phrases.is_empty() {
                return phrases;
            }
            self.has_text.notified().await;
        }
    }
}

impl Phrase {
    /// Leaves the empty phrase that follows it.
    fn take(&mut self) -> Option<Phrase> {
        let (text_from, logprobs_from) = (self.text_from + self.text.len(), self.logprobs_from + self.logprobs.len());
        let next = Phrase { choice: self.choice, text_from, logprobs_from, ..Phrase::default() };
        (!self.text.is_empty()).then(|| std::mem::replace(self, next))
    }
}

impl Tap {
    /// `None` unless a caller wants this record's text from this pipeline.
    pub fn open(peers: &Peers, id: OutcomeId, record: &Record) -> Option<Tap> {
        let address = Address::of(record).filter(|address| address.pipeline == id.pipeline)?;
        Some(Tap { peers: peers.clone(), address, id, speaking: None })
    }

    /// Silences the attempt before.
    pub fn begin(&mut self) -> Listener {
        let (voice, peers, id) = (Arc::<Voice>::default(), self.peers.clone(), self.id.to_string());
        let (listener, Address { node, ear, .. }) = (voice.listener(), self.address);
        self.speaking = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            while speak(&peers, node, Speech { ear, id: id.clone(), phrases: voice.next().await }).await {}
        })));
        listener
    }
}

/// A phrase that is heard twice does no harm, but one that is lost would silence all after it.
async fn speak(peers: &Peers, node: NodeId, speech: Speech) -> bool {
    loop {
        match peers.call(node, speech.clone()).await {
            Ok(is_heard) => return is_heard,
            Err(_) => sleep(RETRY_DELAY).await,
        }
    }
}
