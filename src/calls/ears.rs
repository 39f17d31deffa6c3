//! Where the text of a streamed call arrives, from a model on any node.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::transcript::Transcript;
use crate::cluster::peers::Peers;
use crate::pipeline::{Phrase, Speech};

/// Those of this node's calls, by the numbers that their records carry.
#[derive(Default)]
pub struct Ears(Mutex<HashMap<u64, Arc<Ear>>>);

#[derive(Default)]
pub struct Ear {
    pub transcript: Mutex<Transcript>,
    pub has_text: Notify,
    /// That of the call's outcome. A runner may speak before the append has been answered.
    pub id: SetOnce<String>,
}

/// Runners reach the ear until this is dropped.
pub struct Listening {
    ears: Arc<Ears>,
    pub number: u64,
    pub ear: Arc<Ear>,
}

impl Ears {
    pub fn start(peers: &Peers) -> Arc<Ears> {
        let ears = Arc::<Ears>::default();
        let own = ears.clone();
        peers.answer(move |_, speech: Speech| {
            let ear = own.0.lock().get(&speech.ear).cloned();
            async move {
                let Some(ear) = ear else { return false };
                // Any producer can copy the header to a record of its own.
                let is_meant = *ear.id.wait().await == speech.id;
                if is_meant {
                    ear.hear(speech.phrases);
                }
                is_meant
            }
        });
        ears
    }

    pub fn listen(self: &Arc<Self>) -> Listening {
        let listening = Listening { ears: self.clone(), number: rand::random(), ear: Arc::default() };
        self.0.lock().insert(listening.number, listening.ear.clone());
        listening
    }
}

impl Ear {
    pub fn hear(&self, phrases: Vec<Phrase>) {
        let mut transcript = self.transcript.lock();
        phrases.into_iter().for_each(|phrase| transcript.hear(phrase));
        self.has_text.notify_one();
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.ears.0.lock().remove(&self.number);
        // Lets go of a runner that waits for an id which will never come.
        let _ = self.ear.id.set(String::new());
    }
}
