//! What the metrics and the status show of windows.

use std::iter::Sum;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

use crate::manifest::{Name, Period, WindowSpec};

type Labels = [(&'static str, String); 1];

#[derive(Clone, Default)]
pub struct WindowFamilies {
    open: Family<Labels, Gauge>,
    records: Family<Labels, Gauge>,
    early_closings: Family<Labels, Counter>,
}

/// Those of one pipeline.
pub struct WindowMetrics {
    open: Gauge,
    records: Gauge,
    early_closings: Counter,
}

/// One runner's part of the gauges, which ends with it.
pub struct Share<'a> {
    metrics: &'a WindowMetrics,
    census: WindowCensus,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct WindowCensus {
    pub open: i64,
    /// In those.
    pub records: i64,
}

#[derive(Serialize, Deserialize)]
pub struct WindowStatus {
    pub size: Period,
    pub grace: String,
    /// Over all nodes.
    #[serde(flatten)]
    pub census: WindowCensus,
}

impl WindowFamilies {
    pub fn register(registry: &mut Registry) -> WindowFamilies {
        let families = WindowFamilies::default();
        let WindowFamilies { open, records, early_closings } = families.clone();
        registry.register("pipeline_open_windows", "Windows that still take records", open);
        registry.register("pipeline_open_window_records", "The records in those windows", records);
        let help = "Times that windows were ended early, because too many records had followed their first";
        registry.register("pipeline_early_closings", help, early_closings);
        families
    }

    pub fn of(&self, pipeline: &Name) -> WindowMetrics {
        WindowMetrics {
            open: self.open.get_or_create_owned(&labels(pipeline)),
            records: self.records.get_or_create_owned(&labels(pipeline)),
            early_closings: self.early_closings.get_or_create_owned(&labels(pipeline)),
        }
    }

    pub fn census(&self, pipeline: &Name) -> WindowCensus {
        let read = |family: &Family<Labels, Gauge>| family.get(&labels(pipeline)).map_or(0, |gauge| gauge.get());
        WindowCensus { open: read(&self.open), records: read(&self.records) }
    }

    pub fn remove(&self, pipeline: &Name) {
        self.open.remove(&labels(pipeline));
        self.records.remove(&labels(pipeline));
        self.early_closings.remove(&labels(pipeline));
    }
}

impl WindowMetrics {
    pub fn share(&self) -> Share<'_> {
        Share { metrics: self, census: WindowCensus::default() }
    }

    pub fn count_early_closings(&self, count: u64) {
        self.early_closings.inc_by(count);
    }
}

impl Share<'_> {
    pub fn set(&mut self, (open, records): (usize, usize)) {
        let census = WindowCensus { open: open as i64, records: records as i64 };
        self.metrics.open.inc_by(census.open - self.census.open);
        self.metrics.records.inc_by(census.records - self.census.records);
        self.census = census;
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.set((0, 0));
    }
}

impl Sum for WindowCensus {
    fn sum<I: Iterator<Item = WindowCensus>>(all: I) -> WindowCensus {
        all.fold(WindowCensus::default(), |a, b| WindowCensus { open: a.open + b.open, records: a.records + b.records })
    }
}

impl WindowStatus {
    pub fn new(spec: WindowSpec, census: WindowCensus) -> WindowStatus {
        WindowStatus { size: spec.size, grace: humantime::format_duration(spec.grace).to_string(), census }
    }
}

fn labels(pipeline: &Name) -> Labels {
    [("pipeline", pipeline.to_string())]
}
