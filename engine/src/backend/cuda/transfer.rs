//! Copies between the host and the GPU that do not make the host wait. They go through pinned memory, which is reused.

use std::slice;
use std::sync::Arc;

use parking_lot::Mutex;

use super::cudarc::driver::sys::CUevent_flags as EventFlags;
use super::cudarc::driver::{CudaEvent, DriverError, result};
use super::memory::Address;
use super::queue::Queue;
use crate::backend::Later;

/// Enough for most steps, so that few sizes are ever allocated.
const PINNED_BYTES_MIN: usize = 256 << 10;

#[derive(Clone)]
pub struct Transfers {
    queue: Arc<Queue>,
    /// A copy out of one may still be queued.
    spare: Arc<Mutex<Vec<Pinned>>>,
}

struct Pinned {
    start: *mut u8,
    len: usize,
    /// Follows the last copy that was queued.
    copied: CudaEvent,
}

// SAFETY: it owns its memory.
unsafe impl Send for Pinned {}

impl Drop for Pinned {
    fn drop(&mut self) {
        _ = self.copied.synchronize();
        // SAFETY: the copy has ended, or the GPU has failed and will never make it.
        _ = unsafe { result::free_host(self.start.cast()) };
    }
}

impl Transfers {
    pub fn new(queue: &Arc<Queue>) -> Self {
        Self { queue: Arc::clone(queue), spare: Arc::default() }
    }

    /// # Safety
    /// `to` must have room for `bytes`, in a buffer of this queue.
    pub unsafe fn upload(&self, bytes: &[u8], to: Address) {
        _ = self.queue.attempt(|| {
            let pinned = self.take(bytes.len())?;
            // SAFETY: the memory is large enough, and nothing else uses it until its event has passed.
            unsafe {
                pinned.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                let staged = slice::from_raw_parts(pinned.start, bytes.len());
                result::memcpy_htod_async(to.0, staged, self.queue.stream.cu_stream())?;
            }
            pinned.copied.record(&self.queue.stream).map(|()| self.spare.lock().push(pinned))
        });
    }

    /// Gives what `read` makes of `len` bytes, as they are once all that is queued has run.
    ///
    /// # Safety
    /// `from` must have `len` bytes, in a buffer of this queue.
    pub unsafe fn download<T>(
        &self,
        from: Address,
        len: usize,
        read: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Later<T> {
        let queued = self.queue.attempt(|| {
            let pinned = self.take(len)?;
            // SAFETY: the memory is large enough, and nothing else uses it until its event has passed.
            unsafe {
                let staged = slice::from_raw_parts_mut(pinned.start, len);
                result::memcpy_dtoh_async(staged, from.0, self.queue.stream.cu_stream())?;
            }
            pinned.copied.record(&self.queue.stream).map(|()| pinned)
        });
        let Self { queue, spare } = self.clone();
        Later::Queued(Box::new(move || {
            let pinned = queued?;
            queue.attempt(|| pinned.copied.synchronize())?;
            // SAFETY: the copy has filled these bytes.
            let value = read(unsafe { slice::from_raw_parts(pinned.start, len) });
            spare.lock().push(pinned);
            Ok(value)
        }))
    }

    fn take(&self, len: usize) -> Result<Pinned, DriverError> {
        let mut spare = self.spare.lock();
        if let Some(index) = spare.iter().position(|pinned| pinned.len >= len && pinned.copied.is_complete()) {
            return Ok(spare.swap_remove(index));
        }
        // The thread sleeps while it waits. The next step is already queued, so waking late costs nothing.
        let copied = self.queue.stream.context().new_event(Some(EventFlags::CU_EVENT_BLOCKING_SYNC))?;
        let len = len.next_power_of_two().max(PINNED_BYTES_MIN);
        // SAFETY: the memory is written before it is read.
        Ok(Pinned { start: unsafe { result::malloc_host(len, 0) }?.cast(), len, copied })
    }
}
