//! Counts a request's fields before it is decoded, since two bytes on the wire can be a hundred in memory.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;

use crate::calls::INPUTS_MAX;
use crate::grpc::messages::InferRequest;
use crate::grpc::status::invalid;

/// Room for the largest batch and its other inputs.
const FIELDS_MAX: usize = 2 * INPUTS_MAX;
/// Every response repeats it.
const ID_BYTES_MAX: usize = 1024;

/// A field that holds further ones.
enum Nest {
    /// With those of its own fields that do, by their tags.
    Message(&'static [(u32, Nest)]),
    /// Each of their bytes may be a number.
    Packed,
}

const CONTENTS: Nest = Nest::Message(&[(1, Nest::Packed)]);
const TENSOR: Nest = Nest::Message(&[(3, Nest::Packed), (5, CONTENTS)]);
const REQUEST: Nest = Nest::Message(&[(5, TENSOR), (6, Nest::Message(&[]))]);

pub fn decode(bytes: Bytes) -> Result<InferRequest, Status> {
    let mut left = FIELDS_MAX;
    REQUEST.count(&bytes, &mut left)?;
    let request = InferRequest::decode(bytes).map_err(malformed)?;
    if request.id.len() > ID_BYTES_MAX {
        return Err(invalid(format!("the request's id has more than {ID_BYTES_MAX} bytes")));
    }
    Ok(request)
}

impl Nest {
    fn count(&self, mut bytes: &[u8], left: &mut usize) -> Result<(), Status> {
        let Nest::Message(nests) = self else { return spend(left, bytes.len()) };
        while !bytes.is_empty() {
            spend(left, 1)?;
            let (tag, wire_type) = decode_key(&mut bytes).map_err(malformed)?;
            match nests.iter().find(|nest| nest.0 == tag && wire_type == WireType::LengthDelimited) {
                Some((_, nest)) => {
                    let length = decode_varint(&mut bytes).map_err(malformed)? as usize;
                    nest.count(bytes.split_off(..length).ok_or_else(|| malformed("it is cut short"))?, left)?;
                }
                None if wire_type == WireType::StartGroup => return Err(malformed("it has a group")),
                None => skip_field(wire_type, tag, &mut bytes, DecodeContext::default()).map_err(malformed)?,
            }
        }
        Ok(())
    }
}

fn spend(left: &mut usize, fields: usize) -> Result<(), Status> {
    let too_many =
        || invalid(format!("the request has over {FIELDS_MAX} fields; a batch has at most {INPUTS_MAX} inputs"));
    *left = left.checked_sub(fields).ok_or_else(too_many)?;
    Ok(())
}

fn malformed(problem: impl std::fmt::Display) -> Status {
    invalid(format!("the message is no ModelInferRequest: {problem}"))
}
