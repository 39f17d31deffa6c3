//! Memory taken straight from the system: zeroed, aligned, and resident only once touched.

use std::cell::Cell;
use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::slice;

use crate::load_error::LoadError;

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A slice of f32 that starts on a page. Kernels also keep pairs of bf16 in its words.
pub struct Buffer {
    start: NonNull<f32>,
    len: usize,
    mapping: *mut libc::c_void,
    mapped_bytes: usize,
}

// SAFETY: a buffer owns its mapping, as a `Box<[f32]>` owns its allocation.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn zeroed(len: usize) -> Result<Self, LoadError> {
        let bytes = len.saturating_mul(size_of::<f32>());
        // Huge pages spare the TLB and make the L2 cache's sets fill evenly. They need an aligned start.
        let alignment = if bytes >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { size_of::<f32>() };
        let mapped_bytes = bytes.saturating_add(alignment);
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let mapping = unsafe { libc::mmap(ptr::null_mut(), mapped_bytes, access, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(LoadError::OutOfMemory { bytes, error: io::Error::last_os_error() });
        }
        #[cfg(target_os = "linux")]
        // SAFETY: the range is ours. This is only advice, so a refusal does not matter.
        unsafe {
            libc::madvise(mapping, mapped_bytes, libc::MADV_HUGEPAGE)
        };
        let start = mapping.map_addr(|address| address.next_multiple_of(alignment)).cast();
        Ok(Self { start: NonNull::new(start).expect("mmap never maps address zero"), len, mapping, mapped_bytes })
    }

    /// Returns `len` words of working space with arbitrary contents, growing the buffer if need be.
    ///
    /// # Panics
    /// If the system has no memory left.
    pub fn reuse(&mut self, len: usize) -> &mut [f32] {
        if len > self.len {
            let grown = len.next_power_of_two().max(HUGE_PAGE_BYTES / size_of::<f32>());
            *self = Self::zeroed(grown).unwrap_or_else(|error| panic!("{error}"));
        }
        &mut self[..len]
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self { start: NonNull::dangling(), len: 0, mapping: ptr::null_mut(), mapped_bytes: 0 }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: `len` initialised words from `start` lie inside the mapping.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.mapped_bytes > 0 {
            // SAFETY: this is the range that `zeroed` mapped, and nothing borrows it any more.
            unsafe { libc::munmap(self.mapping, self.mapped_bytes) };
        }
    }
}

thread_local! {
    static SCRATCH: Cell<Buffer> = Cell::default();
}

/// This thread's working space, on loan to one task.
pub struct Scratch(Buffer);

impl Scratch {
    pub fn take() -> Self {
        Self(SCRATCH.take())
    }

    pub fn reuse(&mut self, len: usize) -> &mut [f32] {
        self.0.reuse(len)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        SCRATCH.set(std::mem::take(&mut self.0));
    }
}
