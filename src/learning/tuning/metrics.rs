//! What tuning counts on this node.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Default)]
pub struct Metrics {
    pub running: Gauge,
    runs: Family<[(&'static str, &'static str); 1], Counter>,
    steps: Counter,
    tokens: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Metrics {
        let metrics = Metrics::default();
        let Metrics { running, runs, steps, tokens } = metrics.clone();
        for outcome in ["better", "no_better", "failed"] {
            drop(runs.get_or_create(&[("outcome", outcome)]));
        }
        registry.register("tuning_running", "Whether this node is working on a tuning run", running);
        registry.register("tuning_runs", "Tuning runs that have ended on this node", runs);
        registry.register("tuning_steps", "Updates of the weights in tuning runs", steps);
        registry.register("tuning_tokens", "Tokens that those have learnt from", tokens);
        metrics
    }

    pub fn count_step(&self, tokens: usize) {
        self.steps.inc();
        self.tokens.inc_by(tokens as u64);
    }

    pub fn count_run(&self, outcome: &'static str) {
        self.runs.get_or_create(&[("outcome", outcome)]).inc();
    }
}
