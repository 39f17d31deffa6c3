//! A model's stream of work on its GPU, and the first thing that went wrong in it.

use std::error::Error;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use parking_lot::Mutex;

use super::card::Card;
use super::cudarc::driver::{CudaStream, result};
use crate::device_error::DeviceError;

pub struct Queue {
    pub card: &'static Card,
    pub stream: Arc<CudaStream>,
    /// Held while the stream is recorded, since waiting for it then, on any thread, would spoil the recording.
    pub recording: Arc<Mutex<()>>,
    failure: Mutex<Option<DeviceError>>,
}

/// A value that is laid out as the kernels' parameter of the same name is.
pub trait Argument {}

impl Argument for u32 {}
impl Argument for f32 {}

/// The blocks of a launch, and the threads of each.
pub struct Grid {
    pub blocks: [usize; 3],
    pub threads: usize,
}

impl Grid {
    /// Each thread takes eight columns of a row.
    pub fn eights(rows: usize, columns: usize) -> Self {
        const THREADS: usize = 128;
        Self { blocks: [rows, columns.div_ceil(8 * THREADS), 1], threads: THREADS }
    }

    pub fn per_row(rows: usize, threads: usize) -> Self {
        Self { blocks: [rows, 1, 1], threads }
    }
}

impl Queue {
    pub fn new(card: &'static Card) -> Result<Self, DeviceError> {
        let stream = card.stream.context().new_stream().map_err(|error| card.failure(&error))?;
        Ok(Self { card, stream, recording: Arc::default(), failure: Mutex::default() })
    }

    /// The same stream, with failures of its own. It may make buffers, and must queue nothing.
    pub fn aside(&self) -> Self {
        let (stream, recording) = (Arc::clone(&self.stream), Arc::clone(&self.recording));
        Self { card: self.card, stream, recording, failure: Mutex::default() }
    }

    /// Waits, on any thread, for all that has been queued.
    pub fn drain(&self) {
        let _turn = self.recording.lock();
        _ = self.stream.synchronize();
    }

    /// Makes a call on this thread, unless one has failed. A failure stands, since it leaves the stream's
    /// results unknown. So a caller that has nobody to tell may ignore it.
    pub fn attempt<T, E: Error + 'static>(&self, call: impl FnOnce() -> Result<T, E>) -> Result<T, DeviceError> {
        let fail = |error: &(dyn Error + 'static)| self.failure.lock().insert(self.card.failure(error)).clone();
        if let Some(failure) = self.failure.lock().clone() {
            return Err(failure);
        }
        self.stream.context().bind_to_thread().map_err(|error| fail(&error))?;
        call().map_err(|error| fail(&error))
    }

    /// Withdraws the failure, if there is one. That is sound only if the calls since the last success ran nothing.
    pub fn take_failure(&self) -> Option<DeviceError> {
        self.failure.lock().take()
    }

    /// # Safety
    /// The arguments must be those that the kernel declares, and the memory that it reaches through them must be
    /// within buffers of this queue.
    pub unsafe fn launch(&self, kernel: &str, grid: Grid, arguments: &[&dyn Argument]) {
        let (kernel, stream) = (self.card.kernel(kernel).cu_function(), self.stream.cu_stream());
        let (blocks, threads) = (grid.blocks.map(|count| count as u32).into(), (grid.threads as u32, 1, 1));
        let mut places: Vec<*mut c_void> = arguments.iter().map(|&one| ptr::from_ref(one).cast_mut().cast()).collect();
        // SAFETY: the caller vouches for the arguments, which the driver copies before it returns.
        _ = self.attempt(|| unsafe { result::launch_kernel(kernel, blocks, threads, 0, stream, &mut places) });
    }
}
