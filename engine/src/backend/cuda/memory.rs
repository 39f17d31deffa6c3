//! What lies in a GPU's memory: candle's tensors, which our kernels reach by address.

use std::sync::Arc;

use candle_core::cuda::CudaStorageSlice as Slice;
use candle_core::{DType, Device, Storage, Tensor};

use super::cudarc::driver::DevicePtr;
use super::queue::{Argument, Queue};
use crate::load_error::LoadError;
use crate::types::Precision;

/// Kernels take this many numbers at a time, so rows are a multiple of it apart.
pub const ALIGNMENT: usize = 8;
const WORKING_SPACE: &str = "its working space";

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Argument for Address {}

impl Address {
    pub const NONE: Self = Self(0);

    pub fn of(buffer: Option<&Buffer>) -> Self {
        buffer.map_or(Self::NONE, |buffer| buffer.address)
    }

    pub fn plus(self, bytes: usize) -> Self {
        Self(self.0 + bytes as u64)
    }
}

pub struct Buffer {
    pub address: Address,
    /// How many numbers it holds.
    pub len: usize,
    /// `None` only while it is dropped.
    tensor: Option<Tensor>,
    queue: Arc<Queue>,
}

impl Buffer {
    /// `part` says what it is for, should there be no room.
    pub fn zeros(queue: &Arc<Queue>, part: &'static str, len: usize, dtype: DType) -> Result<Self, LoadError> {
        queue.card.room_for(part, len * dtype.size_in_bytes())?;
        Self::new(queue, |device| Tensor::zeros(len, dtype, device))
    }

    /// Working space of 32-bit zeros.
    pub fn words(queue: &Arc<Queue>, len: usize) -> Result<Self, LoadError> {
        Self::zeros(queue, WORKING_SPACE, len, DType::U32)
    }

    pub fn upload(queue: &Arc<Queue>, tensor: &Tensor) -> Result<Self, LoadError> {
        queue.card.room_for("its next layer", tensor.elem_count() * tensor.dtype().size_in_bytes())?;
        // Uploading copies a tensor's whole storage, and a kernel reads it from the start.
        let whole = tensor.is_contiguous() && tensor.layout().start_offset() == 0;
        let tensor = if whole { tensor.clone() } else { tensor.force_contiguous()? };
        Self::new(queue, |device| tensor.to_device(device))
    }

    fn new(queue: &Arc<Queue>, make: impl FnOnce(&Device) -> candle_core::Result<Tensor>) -> Result<Self, LoadError> {
        let stream = &queue.card.stream;
        let tensor = queue.attempt(|| make(&queue.card.device))?;
        queue.attempt(|| stream.synchronize())?;
        let address = match &*tensor.storage_and_layout().0 {
            Storage::Cuda(storage) => match &storage.slice {
                Slice::U32(slice) => slice.device_ptr(stream).0,
                Slice::F32(slice) => slice.device_ptr(stream).0,
                Slice::BF16(slice) => slice.device_ptr(stream).0,
                _ => unreachable!("no kernel takes {:?}", tensor.dtype()),
            },
            _ => unreachable!("it was made on the GPU"),
        };
        Ok(Self { address: Address(address), len: tensor.elem_count(), tensor: Some(tensor), queue: Arc::clone(queue) })
    }
}

impl Drop for Buffer {
    /// Waits until nothing uses the memory, and then until it counts as free. A failed GPU runs nothing more anyway.
    fn drop(&mut self) {
        self.queue.drain();
        self.tensor = None;
        _ = self.queue.card.stream.synchronize();
    }
}

pub fn dtype(precision: Precision) -> DType {
    match precision {
        Precision::F32 => DType::F32,
        Precision::Bf16 => DType::BF16,
    }
}

/// How many rows are computed when `rows` are wanted. There are few such sizes, so each can have its own graph and
/// its own plans. The extra rows hold anything, and no real row depends on them.
pub fn padded(rows: usize) -> usize {
    match rows {
        ..=8 => rows.next_power_of_two(),
        9..=256 => rows.next_multiple_of(8),
        257..=2048 => rows.next_multiple_of(32),
        _ => rows.next_multiple_of(256),
    }
}

pub struct Matrix {
    buffer: Buffer,
    pub(super) precision: Precision,
    rows: usize,
    columns: usize,
    stride: usize,
}

#[repr(C)]
pub struct Rows {
    start: Address,
    stride: u32,
    columns: u32,
}

impl Argument for Rows {}

impl Matrix {
    pub(super) fn new(
        queue: &Arc<Queue>,
        rows: usize,
        columns: usize,
        precision: Precision,
    ) -> Result<Self, LoadError> {
        let len = padded(rows) * columns.next_multiple_of(ALIGNMENT);
        let buffer = Buffer::zeros(queue, WORKING_SPACE, len, dtype(precision))?;
        Ok(Self { buffer, precision, rows: 0, columns: 0, stride: 0 })
    }

    /// Changes the shape, leaving arbitrary contents.
    pub(super) fn reshape(&mut self, rows: usize, columns: usize) {
        let stride = columns.next_multiple_of(ALIGNMENT);
        assert!(padded(rows) * stride <= self.buffer.len, "a matrix has no room for {rows} rows of {columns}");
        (self.rows, self.columns, self.stride) = (rows, columns, stride);
    }

    pub(super) fn has_room_for(&self, rows: usize) -> bool {
        padded(rows) * self.stride <= self.buffer.len
    }

    /// Keeps only the first columns.
    pub(super) fn narrow(&mut self, columns: usize) {
        self.columns = columns.min(self.columns);
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn columns(&self) -> usize {
        self.columns
    }

    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    pub(super) fn address(&self) -> Address {
        self.buffer.address
    }

    pub(super) fn f32_row(&self, row: usize) -> Address {
        assert!(row < self.rows && self.precision == Precision::F32);
        self.address().plus(row * self.stride * size_of::<f32>())
    }

    /// A kernel may reach the whole stride of `padded(rows)` rows through this.
    pub(super) fn argument(&self) -> Rows {
        Rows { start: self.address(), stride: self.stride as u32, columns: self.columns as u32 }
    }
}
