//! The records of each conversation that are under way on this node, in the order in which they were read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::context::memory::ConversationId;

/// One for all of a pipeline's runners, so that a redrive, or a key that has moved to a new partition, also waits.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    lines: HashMap<ConversationId, BTreeMap<u64, Arc<SetOnce<()>>>>,
    arrivals: u64,
}

/// Is given up when it is dropped, wherever in the line it is.
pub struct Place {
    lines: Lines,
    conversation: ConversationId,
    arrival: u64,
    is_first: Arc<SetOnce<()>>,
}

impl Lines {
    pub fn join(&self, conversation: ConversationId) -> Place {
        let Books { lines, arrivals } = &mut *self.0.lock();
        *arrivals += 1;
        let line = lines.entry(conversation).or_default();
        let is_first = Arc::new(SetOnce::new_with(line.is_empty().then_some(())));
        line.insert(*arrivals, is_first.clone());
        Place { lines: self.clone(), conversation, arrival: *arrivals, is_first }
    }
}

impl Place {
    /// Resolves once all that joined earlier have left.
    pub async fn reached(&self) {
        self.is_first.wait().await;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let lines = &mut self.lines.0.lock().lines;
        let line = lines.get_mut(&self.conversation).expect("a line lasts as long as its places");
        line.remove(&self.arrival);
        match line.first_key_value() {
            Some((_, is_first)) => _ = is_first.set(()),
            None => _ = lines.remove(&self.conversation),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn exactly_the_oldest_of_each_conversation_goes_on_whoever_leaves(
            events in prop::collection::vec((0..3_u8, any::<Option<prop::sample::Index>>()), 0..60),
        ) {
            let (lines, mut places) = (Lines::default(), Vec::new());
            for (key, leaver) in events {
                match leaver.filter(|_| key > 0 && !places.is_empty()) {
                    Some(leaver) => drop(places.remove(leaver.index(places.len()))),
                    None => places.push((key, lines.join(ConversationId::of(None, &[key])))),
                }
                for (rank, (key, place)) in places.iter().enumerate() {
                    let is_oldest = places[..rank].iter().all(|(earlier, _)| earlier != key);
                    prop_assert_eq!(place.reached().now_or_never().is_some(), is_oldest);
                }
            }
            places.clear();
            prop_assert!(lines.0.lock().lines.is_empty());
        }
    }
}
