//! Matrix products by cuBLASLt. Choosing an algorithm takes longer than a small product, so each shape's is kept.
//!
//! cuBLASLt counts by columns, so it sees each of our matrices transposed, and computes
//! `outputᵀ = weights × inputᵀ + bias`. Sums are in f32.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use super::cudarc::cublas::sys::cublasOperation_t;
use super::cudarc::cublaslt::result::{self as lt, CublasError};
use super::cudarc::cublaslt::sys::{
    self, cublasLtMatmulDescAttributes_t as Attribute, cublasLtMatmulPreferenceAttributes_t as Preference,
};
use super::memory::{Address, Buffer};
use super::queue::Queue;
use crate::load_error::LoadError;
use crate::types::Precision;

/// What NVIDIA recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub rows: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub input_stride: usize,
    /// Of the input and the weights.
    pub precision: Precision,
    /// Of the output and the bias.
    pub output_precision: Precision,
    pub has_bias: bool,
}

pub struct Operands {
    pub input: Address,
    pub weights: Address,
    pub bias: Address,
    pub output: Address,
}

pub struct Gemm {
    plans: HashMap<Shape, Plan>,
    workspace: Buffer,
    queue: Arc<Queue>,
}

struct Plan {
    operation: Owned<sys::cublasLtMatmulDesc_t>,
    /// Of the weights, the input and the output.
    layouts: [Owned<sys::cublasLtMatrixLayout_t>; 3],
    algorithm: sys::cublasLtMatmulAlgo_t,
}

// SAFETY: descriptors are plain memory on the host, and a plan owns its own.
unsafe impl Send for Plan {}

/// A descriptor, and the function that destroys it.
struct Owned<T: Copy>(T, unsafe fn(T) -> Result<(), CublasError>);

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        _ = unsafe { (self.1)(self.0) };
    }
}

impl Gemm {
    pub fn new(queue: &Arc<Queue>) -> Result<Self, LoadError> {
        let workspace = Buffer::words(queue, WORKSPACE_BYTES / size_of::<u32>())?;
        Ok(Self { plans: HashMap::new(), workspace, queue: Arc::clone(queue) })
    }

    /// # Safety
    /// Each operand must start a buffer of this queue that holds what `shape` says.
    pub unsafe fn multiply(&mut self, shape: Shape, operands: Operands) {
        let Self { plans, workspace, queue } = self;
        let (handle, pointer) = (queue.card.blas.0, |address: Address| address.0 as *mut c_void);
        let (one, zero) = (ptr::from_ref(&1.0_f32).cast(), ptr::from_ref(&0.0_f32).cast());
        _ = queue.attempt(|| {
            let plan = match plans.entry(shape) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(Plan::new(handle, shape, operands.bias)?),
            };
            if shape.has_bias {
                set(&plan.operation, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias)?;
            }
            let [weights, input, output] = plan.layouts.each_ref().map(|layout| layout.0);
            // SAFETY: the caller vouches for the operands, and only this queue uses the workspace.
            unsafe {
                lt::matmul(
                    handle,
                    plan.operation.0,
                    one,
                    zero,
                    pointer(operands.weights),
                    weights,
                    pointer(operands.input),
                    input,
                    pointer(operands.output),
                    output,
                    pointer(operands.output),
                    output,
                    &plan.algorithm,
                    pointer(workspace.address),
                    WORKSPACE_BYTES,
                    queue.stream.cu_stream().cast(),
                )
            }
        });
    }
}

impl Plan {
    fn new(handle: sys::cublasLtHandle_t, shape: Shape, bias: Address) -> Result<Self, CublasError> {
        let sums = sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
        let operation = Owned(lt::create_matmul_desc(sums, data_type(Precision::F32))?, lt::destroy_matmul_desc);
        set(&operation, Attribute::CUBLASLT_MATMUL_DESC_TRANSA, cublasOperation_t::CUBLAS_OP_T)?;
        if shape.has_bias {
            set(&operation, Attribute::CUBLASLT_MATMUL_DESC_EPILOGUE, sys::cublasLtEpilogue_t::CUBLASLT_EPILOGUE_BIAS)?;
            set(&operation, Attribute::CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias)?;
        }
        let layout = |precision, columns: usize, rows: usize, stride: usize| {
            let layout = lt::create_matrix_layout(data_type(precision), columns as u64, rows as u64, stride as i64)?;
            Ok(Owned(layout, lt::destroy_matrix_layout))
        };
        let layouts = [
            layout(shape.precision, shape.inputs, shape.outputs, shape.inputs)?,
            layout(shape.precision, shape.inputs, shape.rows, shape.input_stride)?,
            layout(shape.output_precision, shape.outputs, shape.rows, shape.outputs)?,
        ];

        let preference = Owned(lt::create_matmul_pref()?, lt::destroy_matmul_pref);
        prefer(&preference, Preference::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, WORKSPACE_BYTES as u64)?;
        // By default, a product that is split along its inputs may keep its partial sums in bf16.
        let in_f32 = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
        prefer(&preference, Preference::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, in_f32)?;
        let [weights, input, output] = layouts.each_ref().map(|layout| layout.0);
        // SAFETY: the descriptors are alive.
        let choice = unsafe {
            lt::get_matmul_algo_heuristic(handle, operation.0, weights, input, output, output, preference.0)?
        };
        Ok(Self { operation, layouts, algorithm: choice.algo })
    }
}

fn set<T>(operation: &Owned<sys::cublasLtMatmulDesc_t>, attribute: Attribute, value: T) -> Result<(), CublasError> {
    // SAFETY: the descriptor is alive, and cuBLASLt refuses a value of the wrong size.
    unsafe { lt::set_matmul_desc_attribute(operation.0, attribute, ptr::from_ref(&value).cast(), size_of::<T>()) }
}

fn prefer<T>(
    preference: &Owned<sys::cublasLtMatmulPreference_t>,
    which: Preference,
    value: T,
) -> Result<(), CublasError> {
    // SAFETY: as above.
    unsafe { lt::set_matmul_pref_attribute(preference.0, which, ptr::from_ref(&value).cast(), size_of::<T>()) }
}

fn data_type(precision: Precision) -> sys::cudaDataType {
    match precision {
        Precision::F32 => sys::cudaDataType::CUDA_R_32F,
        Precision::Bf16 => sys::cudaDataType::CUDA_R_16BF,
    }
}
