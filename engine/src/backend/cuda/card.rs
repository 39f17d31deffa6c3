//! One GPU: candle's device, our kernels and cuBLASLt.
//!
//! It is opened once and stays open while the process lives. Opening and closing both wait for the whole GPU, which
//! would spoil a graph that another thread was recording.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::sync::Arc;

use bytesize::ByteSize;
use candle_core::Device;
use parking_lot::Mutex;

use super::cudarc::cublaslt::{result as lt, sys::cublasLtHandle_t};
use super::cudarc::driver::sys::{CUdevice_attribute as Attribute, CUresult};
use super::cudarc::driver::{CudaContext, CudaFunction, CudaStream, DriverError, result};
use super::cudarc::nvrtc::Ptx;
use crate::device_error::DeviceError;
use crate::load_error::LoadError;

pub const HEAD_SIZES: [usize; 3] = [32, 64, 128];

/// The first with bf16.
const CAPABILITY_MIN: (i32, i32) = (8, 0);
/// Left free for what the driver allocates later: graphs, and the kernels that cuBLASLt loads on first use.
const HEADROOM_BYTES: usize = 512 << 20;
const KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin"));

pub struct Card {
    ordinal: u16,
    /// Such as `NVIDIA H100, 79.6 GiB, compute capability 9.0`.
    summary: String,
    /// Held while a model loads, because each sizes itself by the memory that is free.
    pub loading: Mutex<()>,
    pub(super) multiprocessors: usize,
    pub(super) blas: Blas,
    kernels: HashMap<String, CudaFunction>,
    /// Holds every tensor. Its stream only allocates, uploads and frees them.
    pub(super) device: Device,
    pub(super) stream: Arc<CudaStream>,
}

pub(super) struct Blas(pub cublasLtHandle_t);

// SAFETY: cuBLASLt lets threads share a handle.
unsafe impl Send for Blas {}
// SAFETY: as above.
unsafe impl Sync for Blas {}

/// How many GPUs there are, or why there are none.
pub fn count() -> Result<u16, String> {
    match CudaContext::device_count() {
        Ok(0) | Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Err("the NVIDIA driver finds no GPU".to_owned()),
        Ok(count) => Ok(count as u16),
        Err(DriverError(code)) => Err(format!("the NVIDIA driver does not start ({code:?}); try nvidia-smi")),
    }
}

impl Card {
    pub fn open(ordinal: u16) -> Result<&'static Self, String> {
        static OPEN: Mutex<BTreeMap<u16, &Card>> = Mutex::new(BTreeMap::new());
        match (OPEN.lock().entry(ordinal), count()?) {
            (Entry::Occupied(open), _) => Ok(open.get()),
            (Entry::Vacant(place), count) if ordinal < count => {
                let card = Self::open_existing(ordinal).map_err(|error| cause(&*error))?;
                Ok(place.insert(Box::leak(Box::new(card))))
            }
            (_, 1) => Err("the only GPU is cuda:0".to_owned()),
            (_, count) => Err(format!("the GPUs are cuda:0 to cuda:{}", count - 1)),
        }
    }

    fn open_existing(ordinal: u16) -> Result<Self, Box<dyn Error>> {
        let handle = result::device::get(ordinal.into())?;
        // SAFETY: the driver has just given this handle.
        let attribute = |attribute| unsafe { result::device::get_attribute(handle, attribute) };
        let model = result::device::get_name(handle)?;
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if (major, minor) < CAPABILITY_MIN {
            let (least_major, least_minor) = CAPABILITY_MIN;
            let needed = format!("Fatwood needs {least_major}.{least_minor} or later");
            return Err(format!("the {model} has compute capability {major}.{minor}, and {needed}").into());
        }

        let device = Device::new_cuda_with_stream(ordinal.into())?;
        let stream = device.as_cuda_device()?.cuda_stream();
        let context = stream.context();
        // SAFETY: a `Buffer` waits for this stream after it is made, and for its own before it is freed.
        unsafe { context.disable_event_tracking() };
        let (free, total) =
            context.mem_get_info().map(|(free, total)| (ByteSize(free as u64), ByteSize(total as u64)))?;
        if free.as_u64() <= HEADROOM_BYTES as u64 {
            return Err(format!("only {free} of its {total} is free").into());
        }
        let module = context.load_module(Ptx::from_binary(KERNELS.to_vec()))?;
        let load = |name: String| module.load_function(&name).map(|kernel| (name, kernel));
        Ok(Self {
            ordinal,
            summary: format!("{model}, {total}, compute capability {major}.{minor}"),
            loading: Mutex::default(),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            kernels: kernel_names().into_iter().map(load).collect::<Result<_, _>>()?,
            blas: Blas(lt::create_handle()?),
            device,
            stream,
        })
    }

    pub fn name(&self) -> String {
        format!("cuda:{}", self.ordinal)
    }

    pub fn describe(&self) -> String {
        format!("{} ({})", self.name(), self.summary)
    }

    pub(super) fn kernel(&self, name: &str) -> &CudaFunction {
        &self.kernels[name]
    }

    pub(super) fn failure(&self, error: &(dyn Error + 'static)) -> DeviceError {
        DeviceError { device: self.name(), cause: cause(error) }
    }

    pub fn free_and_total_bytes(&self) -> Result<(usize, usize), DeviceError> {
        self.stream.context().mem_get_info().map_err(|error| self.failure(&error))
    }

    /// The bytes that may still be allocated, of which `part` of a model needs at least `needed`.
    pub(super) fn room_for(&self, part: &'static str, needed: usize) -> Result<usize, LoadError> {
        let (free, total) = self.free_and_total_bytes()?;
        let room = free.saturating_sub(HEADROOM_BYTES);
        if needed > room {
            let [needed, free, total] = [needed, room, total].map(|bytes| ByteSize(bytes as u64));
            return Err(LoadError::DoesNotFit { device: self.name(), part, needed, free, total });
        }
        Ok(room)
    }
}

/// As `kernels.cu` names them.
fn kernel_names() -> Vec<String> {
    let mut names = ["rotations", "log_totals", "restrict", "sample"].map(String::from).to_vec();
    for precision in ["f32", "bf16"] {
        names.extend(
            ["embed", "add_and_norm", "add_lora", "activate", "pool"].map(|kernel| format!("{kernel}_{precision}")),
        );
        for kernel in ["rotate_and_cache", "decode_attention", "prefill_attention", "encoder_attention"] {
            names.extend(HEAD_SIZES.map(|size| format!("{kernel}_{precision}_{size}")));
        }
    }
    names
}

fn cause(error: &(dyn Error + 'static)) -> String {
    match error.downcast_ref() {
        Some(DriverError(code)) => format!("{code:?}"),
        // candle's later lines are a backtrace.
        None => error.to_string().lines().next().unwrap_or_default().to_owned(),
    }
}
