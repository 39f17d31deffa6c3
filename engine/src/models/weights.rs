//! Reading tensors from a model's safetensors files, one at a time, and handing them to the backend.

use std::path::{Path, PathBuf};
use std::{fs, io};

use candle_core::safetensors::MmapedSafetensors;
use candle_core::{DType, Device, Tensor};

use super::fitting::Joined;
use crate::backend::{Activation, Backend, Heads, LinearWeights, Outline};
use crate::load_error::LoadError;
use crate::types::Precision;

pub struct Weights<'a, B> {
    pub backend: &'a B,
    pub folder: &'a Path,
    pub precision: Precision,
    files: Files,
}

pub struct Files(MmapedSafetensors);

impl Files {
    pub fn open(folder: &Path) -> Result<Self, LoadError> {
        let paths = weight_files(folder).map_err(|error| LoadError::Read { path: folder.to_owned(), error })?;
        if paths.is_empty() {
            return Err(LoadError::NoWeights { folder: folder.to_owned() });
        }
        // SAFETY: the files are mapped only while the model loads, and must not be rewritten in that time.
        unsafe { MmapedSafetensors::multi(&paths) }.map(Self).map_err(|error| unreadable(folder, &error))
    }

    pub fn parameters(&self, unused: Option<&str>) -> usize {
        let used = self.0.tensors().into_iter().filter(|(name, _)| Some(name.as_str()) != unused);
        used.map(|(_, view)| view.shape().iter().product::<usize>()).sum()
    }
}

/// Whether a linear layer has a bias.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bias {
    With,
    Without,
}

impl<'a, B: Backend> Weights<'a, B> {
    pub fn open(backend: &'a B, folder: &'a Path, precision: Precision) -> Result<Self, LoadError> {
        Ok(Self { backend, folder, precision, files: Files::open(folder)? })
    }

    pub fn has(&self, name: &str) -> bool {
        self.files.0.get(name).is_ok()
    }

    /// Asks the backend whether it can run a model of these sizes, and hold every tensor but an `unused` one.
    pub fn check_fit(
        &self,
        hidden: usize,
        intermediate: usize,
        heads: Heads,
        unused: Option<&str>,
    ) -> Result<(), LoadError> {
        let weight_bytes = self.files.parameters(unused) * self.precision.bytes();
        self.backend.check_fit(Outline { weight_bytes, hidden, intermediate, heads })
    }

    /// Reads a tensor of any floating-point type into the host's memory, as it is.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor, LoadError> {
        let view = self.files.0.get(name).map_err(|_| LoadError::MissingTensor { name: name.to_owned() })?;
        if view.shape() != shape {
            let (found, expected) = (view.shape().to_vec(), shape.to_vec());
            return Err(LoadError::WrongShape { name: name.to_owned(), found, expected });
        }
        if !matches!(DType::try_from(view.dtype()), Ok(DType::F16 | DType::BF16 | DType::F32 | DType::F64)) {
            let reason = format!("the tensor {name:?} holds {:?}; use weights that are not quantised", view.dtype());
            return Err(LoadError::Invalid { path: self.folder.to_owned(), reason });
        }
        self.files.0.load(name, &Device::Cpu).map_err(|error| unreadable(self.folder, &error))
    }

    pub fn numbers(&self, name: &str, len: usize) -> Result<Vec<f32>, LoadError> {
        Ok(self.tensor(name, &[len])?.to_dtype(DType::F32)?.to_vec1()?)
    }

    pub fn vector(&self, name: &str, len: usize) -> Result<B::Vector, LoadError> {
        self.backend.new_vector(self.numbers(name, len)?)
    }

    pub fn joined(&self, layer: &Joined, bias: Bias) -> Result<B::Linear, LoadError> {
        let parts: Vec<_> = layer.parts.iter().map(|(name, outputs)| (name.as_str(), *outputs)).collect();
        self.linear(&parts, layer.inputs, bias, layer.activation)
    }

    /// Reads layers that take the same input, given by name and number of outputs, and joins them into one.
    pub fn linear(
        &self,
        parts: &[(&str, usize)],
        inputs: usize,
        bias: Bias,
        activation: Activation,
    ) -> Result<B::Linear, LoadError> {
        let (mut weights, mut biases) = (Vec::new(), None::<Vec<f32>>);
        for &(name, outputs) in parts {
            weights.push(self.tensor(&format!("{name}.weight"), &[outputs, inputs])?);
            if bias == Bias::With {
                biases.get_or_insert_default().extend(self.numbers(&format!("{name}.bias"), outputs)?);
            }
        }
        let layer = LinearWeights { weights: Tensor::cat(&weights, 0)?, bias: biases, activation };
        self.backend.new_linear(&layer, self.precision)
    }
}

/// The files that a model's weights are read from: `model.safetensors`, or else every shard in the folder.
pub fn weight_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let whole = folder.join("model.safetensors");
    if whole.exists() {
        return Ok(vec![whole]);
    }
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
    // Mistral publishes its weights a second time in these, under its own names.
    paths.retain(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"consolidated")));
    paths.sort();
    Ok(paths)
}

fn unreadable(folder: &Path, error: &candle_core::Error) -> LoadError {
    // Later lines are a backtrace.
    let cause = error.to_string().lines().next().unwrap_or_default().to_owned();
    LoadError::Invalid {
        path: folder.to_owned(),
        reason: format!("its weights cannot be read ({cause}); fetch them again"),
    }
}
