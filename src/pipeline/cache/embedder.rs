//! The model that tells which questions are alike. A record never waits for it to recover.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fatwood_engine::{Input, Output, Request};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::sketch::Vector;
use crate::models::{Answer, LoadedModel, Prepared};

/// A server may cut a text without a word. Hardly any embedder has less room than this.
const REMOTE_BYTES_MAX: usize = 512;
const PATIENCE: Duration = Duration::from_secs(10);
/// How long it is left alone after that.
const REST: Duration = Duration::from_secs(30);
const OUTAGE_PERIOD: Duration = Duration::from_millis(50);

/// Until when the embedder of each version is left alone.
pub type Rests = Arc<Mutex<HashMap<Arc<str>, Instant>>>;

pub struct Piece {
    text: String,
    prepared: Prepared,
}

#[derive(Clone)]
pub struct Embedder {
    loaded: LoadedModel,
    rests: Rests,
}

impl Embedder {
    /// `None` if it is not worth asking now.
    pub fn if_well(loaded: &LoadedModel, rests: &Rests) -> Option<Embedder> {
        let mut resting = rests.lock();
        resting.retain(|_, until| Instant::now() < *until);
        let is_out = resting.contains_key(&loaded.version) || loaded.model.is_stopped();
        (!is_out && loaded.model.outage().is_none()).then(|| Embedder { loaded: loaded.clone(), rests: rests.clone() })
    }

    pub fn version(&self) -> &str {
        &self.loaded.version
    }

    /// `None` unless it would read every word of the text.
    pub fn prepare(&self, text: &str) -> Option<Piece> {
        let request = Request { input: Input::Text(text.trim().into()), sampling: Default::default(), truncate: false };
        let prepared = self.loaded.model.prepare(&request).ok()?;
        let is_on_server = prepared.tokens().is_empty();
        let is_read = if is_on_server { text.len() <= REMOTE_BYTES_MAX } else { !prepared.has_unknown_tokens() };
        is_read.then(|| Piece { text: text.to_owned(), prepared })
    }

    pub async fn embed(&self, pieces: &[Piece], priority: i32) -> Option<Vec<Vector>> {
        let model = &self.loaded.model;
        let outage = async {
            while model.outage().is_none() {
                sleep(OUTAGE_PERIOD).await;
            }
        };
        let answers = tokio::select! {
            biased;
            answers = try_join_all(pieces.iter().map(|piece| model.ask(&piece.prepared, priority, None))) => answers.ok()?,
            () = outage => return None,
            () = sleep(PATIENCE) => {
                self.rests.lock().insert(self.loaded.version.clone(), Instant::now() + REST);
                return None;
            }
        };
        let vector = |(piece, answer): (&Piece, Answer)| match answer.response.output {
            Output::Embedding(embedding) => Vector::of(&piece.text, &embedding),
            _ => None,
        };
        pieces.iter().zip(answers).map(vector).collect()
    }
}
