//! Tensors' elements on the wire. Raw ones are little-endian, and each of BYTES follows its length.

use bytes::{Buf, Bytes};

use super::InputName;
use crate::calls::INPUTS_MAX;
use crate::grpc::messages::{Contents, Tensor};

/// With its number in Triton's model configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Datatype {
    Bool = 1,
    Uint32 = 4,
    Fp32 = 11,
    Bytes = 13,
}

impl Datatype {
    fn as_str(self) -> &'static str {
        match self {
            Datatype::Bool => "BOOL",
            Datatype::Uint32 => "UINT32",
            Datatype::Fp32 => "FP32",
            Datatype::Bytes => "BYTES",
        }
    }
}

impl Tensor {
    pub fn described(name: &str, datatype: Datatype, shape: Vec<i64>) -> Tensor {
        Tensor { name: name.to_owned(), datatype: datatype.as_str().to_owned(), shape, ..Tensor::default() }
    }

    /// At least one, and as many as its shape says. A BOOL is one byte.
    pub(super) fn elements(self, name: InputName, raw: Option<Bytes>) -> Result<Vec<Bytes>, String> {
        let datatype = name.datatype();
        if self.datatype != datatype.as_str() {
            return Err(format!("its datatype is {}, not {:?}", datatype.as_str(), self.datatype));
        }
        let count = match (&self.shape[..], name.is_batch()) {
            ([] | [1] | [1, 1], _) => 1,
            (&[count] | &[count, 1], true) if (1..=INPUTS_MAX as i64).contains(&count) => count as usize,
            (shape, true) => {
                return Err(format!("its shape is [n] or [n, 1], with n from 1 to {INPUTS_MAX}, not {shape:?}"));
            }
            (shape, false) => return Err(format!("its shape is [1], not {shape:?}")),
        };
        let Contents { bools, bytes } = self.contents.unwrap_or_default();
        let elements = match (raw, datatype) {
            (Some(_), _) if !bools.is_empty() || !bytes.is_empty() => {
                return Err("it has contents, though the request has raw_input_contents".to_owned());
            }
            (Some(raw), Datatype::Bytes) => split(raw, count)?,
            (Some(raw), _) => Vec::from_iter((0..raw.len().min(count + 1)).map(|at| raw.slice(at..=at))),
            (None, Datatype::Bytes) => bytes,
            (None, _) => Vec::from_iter(bools.into_iter().map(|flag| Bytes::from(vec![u8::from(flag)]))),
        };
        match elements.len() {
            found if found > count => Err(format!("it has more elements than its shape {:?} says", self.shape)),
            found if found < count => Err(format!("its shape is {:?}, but it has {found} elements", self.shape)),
            _ => Ok(elements),
        }
    }
}

/// Stops at one more than `count`.
fn split(mut raw: Bytes, count: usize) -> Result<Vec<Bytes>, String> {
    let mut elements = Vec::new();
    while !raw.is_empty() && elements.len() <= count {
        match raw.try_get_u32_le() {
            Ok(length) if length as usize <= raw.len() => elements.push(raw.split_to(length as usize)),
            _ => return Err(format!("element {} is cut short; each follows its length, in 4 bytes", elements.len())),
        }
    }
    Ok(elements)
}

/// The raw contents of an output.
#[derive(Default)]
pub struct Column {
    pub count: usize,
    pub raw: Vec<u8>,
}

impl Column {
    pub fn of_bytes(elements: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Column {
        let mut column = Column::default();
        for element in elements {
            column.count += 1;
            column.raw.extend_from_slice(&(element.as_ref().len() as u32).to_le_bytes());
            column.raw.extend_from_slice(element.as_ref());
        }
        column
    }

    pub fn of_numbers<const SIZE: usize>(elements: impl Iterator<Item = [u8; SIZE]>) -> Column {
        let raw = Vec::from_iter(elements.flatten());
        Column { count: raw.len() / SIZE, raw }
    }
}
