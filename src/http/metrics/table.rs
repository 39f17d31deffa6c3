//! Figures that are read at a scrape. They are made anew each time, so what has been deleted leaves no series.

use std::fmt;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::{Metric, Registry};

type Labels = Vec<(&'static str, String)>;

/// Each row is a series in every metric.
pub struct Table<'a, T> {
    registry: &'a mut Registry,
    rows: Vec<(Labels, T)>,
}

impl<'a, T> Table<'a, T> {
    /// Label values may be any text: the encoder escapes them.
    pub fn new(registry: &'a mut Registry, rows: impl IntoIterator<Item = T>, labels: impl Fn(&T) -> Labels) -> Self {
        Table { registry, rows: rows.into_iter().map(|row| (labels(&row), row)).collect() }
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Fn(&T) -> u64) {
        self.column(name, help, |row| Some(ConstGauge::new(value(row))));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: impl Fn(&T) -> u64) {
        self.column(name, help, |row| Some(ConstCounter::new(value(row))));
    }

    /// A metric of any type, which a row may lack.
    pub fn column<M: Metric>(&mut self, name: &str, help: &str, cell: impl Fn(&T) -> Option<M>) {
        let series = Vec::from_iter(self.rows.iter().filter_map(|(labels, row)| Some((labels.clone(), cell(row)?))));
        if !series.is_empty() {
            self.registry.register(name, help, Column(series));
        }
    }
}

/// Never empty.
#[derive(Debug)]
struct Column<M>(Vec<(Labels, M)>);

impl<M: EncodeMetric> EncodeMetric for Column<M> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        self.0[0].1.metric_type()
    }
}

/// A histogram that was counted elsewhere.
#[derive(Debug)]
pub struct Distribution {
    pub sum: f64,
    /// Each upper bound, with the count of what lies between it and the one before. The last is infinite.
    pub buckets: Vec<(f64, u64)>,
}

impl EncodeMetric for Distribution {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let count = self.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &self.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
