//! Decode steps as CUDA graphs, one for each padded number of sequences, with adapters and without.
//!
//! A step is hundreds of launches that take a few microseconds each, and a graph is one. The first step of a size runs
//! as it comes, which makes cuBLASLt's plans and loads its kernels. The second is recorded, and the rest are replayed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};

use super::cudarc::driver::CudaGraph;
use super::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use super::queue::Queue;
use crate::device_error::DeviceError;

/// Another thread can spoil a recording by waiting for the whole GPU, so one failure says little.
const RECORDINGS_MAX: usize = 3;

#[derive(Default)]
pub struct Graphs(RefCell<HashMap<(usize, bool), Size>>);

#[derive(Default)]
struct Size {
    /// Steps that ran without a graph.
    runs: usize,
    graph: Option<CudaGraph>,
}

// SAFETY: a graph may be used on any thread, by one at a time.
unsafe impl Send for Graphs {}

impl Graphs {
    pub fn run(&self, queue: &Queue, size: usize, has_adapters: bool, mut operations: impl FnMut()) {
        let mut sizes = self.0.borrow_mut();
        let Size { runs, graph } = sizes.entry((size, has_adapters)).or_default();
        if graph.is_none() && (1..=RECORDINGS_MAX).contains(runs) {
            *graph = record(queue, &mut operations);
        }
        match graph {
            Some(graph) => _ = queue.attempt(|| graph.launch()),
            None => {
                operations();
                *runs += 1;
            }
        }
    }
}

fn record(queue: &Queue, operations: impl FnOnce()) -> Option<CudaGraph> {
    let _turn = queue.recording.lock();
    // Other threads go on loading and running their own models meanwhile.
    queue.attempt(|| queue.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)).ok()?;
    let recorded = panic::catch_unwind(AssertUnwindSafe(operations));
    // Whatever went wrong, the stream must stop recording.
    let graph = queue.stream.end_capture(CUgraphInstantiate_flags(0));
    recorded.unwrap_or_else(|panic| panic::resume_unwind(panic));
    let graph = queue.attempt(|| graph);
    // A recording runs nothing. If the GPU itself has failed, the step's own launches will say so again.
    if let Some(DeviceError { device, cause }) = queue.take_failure() {
        tracing::warn!("a decode step could not be recorded on {device}, and runs without a graph: {cause}");
    }
    graph.ok()?
}
