//! What the coordinator's transactions come to. The gauges are 0 on the other nodes.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::{Book, Ending};

const OUTCOMES: [&str; 4] = ["committed", "aborted", "fenced", "timed_out"];

#[derive(Clone, Default)]
pub struct Metrics {
    ended: Family<[(&'static str, &'static str); 1], Counter>,
    pub orphans: Counter,
    ids: Gauge,
    active: Gauge,
    oldest_seconds: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let metrics = Metrics::default();
        let Metrics { ended, orphans, ids, active, oldest_seconds } = metrics.clone();
        OUTCOMES.into_iter().for_each(|outcome| drop(ended.get_or_create(&[("outcome", outcome)])));
        registry.register("transactions_ended", "Transactions that this node gave a verdict, by its cause", ended);
        registry.register("transactions_orphaned", "Open transactions that the coordinator did not know", orphans);
        registry.register("transactional_ids", "Transactional ids that the coordinator remembers", ids);
        registry.register("transactions_active", "Transactions that are open, or still ending", active);
        registry.register("transaction_oldest_seconds", "How long ago the oldest of those began", oldest_seconds);
        metrics
    }

    pub(super) fn count(&self, ending: &Ending) {
        let [committed, aborted, fenced, timed_out] = OUTCOMES;
        let outcome = match ending {
            Ending::Committed(_) => committed,
            Ending::Aborted => aborted,
            Ending::Fenced => fenced,
            Ending::TimedOut => timed_out,
        };
        self.ended.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(super) fn measure(&self, book: &Book, now_ms: i64) {
        let began_ms = book.active().filter_map(|(_, account)| Some(account.transaction()?.began_ms)).min();
        self.ids.set(book.all().len() as i64);
        self.active.set(book.active().count() as i64);
        self.oldest_seconds.set(began_ms.map_or(0, |began_ms| (now_ms - began_ms).max(0) / 1000));
    }
}
