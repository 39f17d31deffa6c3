//! Gathers each key's records into tumbling windows of record time.
//!
//! The `cutter` decides which records go together, by a `clock` that their timestamps move, and within `caps`. It keeps
//! only their offsets, so an open window takes none of the pipeline's memory. `intake/windowing.rs` feeds it, and commits
//! its closings. `intake/releasing.rs` then reads each cut's records again, and sends them on with their `contents`.

mod caps;
mod clock;
mod contents;
mod cutter;
mod metrics;
mod terms;
#[cfg(test)]
mod tests;

pub use contents::{background, count_values};
pub use cutter::Cutter;
pub use metrics::{WindowCensus, WindowFamilies, WindowMetrics, WindowStatus};
pub use terms::{Cut, Entry, Group, Nature, Place, Window};

/// On the dead letters of a pipeline with windows, since a redrive needs the record's own time.
pub const TIMESTAMP_HEADER: &str = "fatwood.timestamp";
