//! Decode steps as CUDA graphs, one for each padded number of sequences.
//!
//! A step is hundreds of launches that take a few microseconds each, and a graph is one. The first step of a size runs
//! as it comes, which makes cuBLASLt's plans and loads its kernels. The second is recorded, and the rest are replayed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};

use super::cudarc::driver::CudaGraph;
use super::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use super::queue::Queue;

/// `None` for a size that has run once.
#[derive(Default)]
pub struct Graphs(RefCell<HashMap<usize, Option<CudaGraph>>>);

// SAFETY: a graph may be used on any thread, by one at a time.
unsafe impl Send for Graphs {}

impl Graphs {
    pub fn run(&self, queue: &Queue, size: usize, operations: impl FnOnce()) {
        let mut graphs = self.0.borrow_mut();
        match graphs.get_mut(&size) {
            None => {
                operations();
                graphs.insert(size, None);
            }
            Some(graph) => {
                *graph = graph.take().or_else(|| record(queue, operations));
                graph.iter().for_each(|graph| _ = queue.attempt(|| graph.launch()));
            }
        }
    }
}

/// Gives `None` only if the queue has failed.
fn record(queue: &Queue, operations: impl FnOnce()) -> Option<CudaGraph> {
    // Other threads go on loading and running their own models meanwhile.
    queue.attempt(|| queue.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)).ok()?;
    let recorded = panic::catch_unwind(AssertUnwindSafe(operations));
    // Whatever went wrong, the stream must stop recording.
    let graph = queue.stream.end_capture(CUgraphInstantiate_flags(0));
    recorded.unwrap_or_else(|panic| panic::resume_unwind(panic));
    queue.attempt(|| graph).ok()?
}
