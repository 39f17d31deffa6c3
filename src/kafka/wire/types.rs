//! The types that a message's fields can have.

use bytes::Bytes;
use uuid::Uuid;

use super::{DecodeError, Decoder, Encoder, Wire};

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl Wire for $number {
            fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
                input.fixed().map(Self::from_be_bytes)
            }

            fn encode(&self, output: &mut Encoder) {
                output.fixed(&self.to_be_bytes());
            }
        }
    )*};
}
big_endian!(i8, i16, i32, i64, f64);

impl Wire for bool {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        Ok(i8::decode(input)? != 0)
    }

    fn encode(&self, output: &mut Encoder) {
        i8::from(*self).encode(output);
    }
}

impl Wire for Uuid {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        input.fixed().map(Uuid::from_bytes)
    }

    fn encode(&self, output: &mut Encoder) {
        output.fixed(self.as_bytes());
    }
}

impl Wire for String {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        input.string()?.ok_or(DecodeError::Null)
    }

    fn encode(&self, output: &mut Encoder) {
        output.string(Some(self));
    }
}

impl Wire for Option<String> {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        input.string()
    }

    fn encode(&self, output: &mut Encoder) {
        output.string(self.as_deref());
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        input.array()?.ok_or(DecodeError::Null)
    }

    fn encode(&self, output: &mut Encoder) {
        output.array(Some(self));
    }
}

impl<T: Wire> Wire for Option<Vec<T>> {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        input.array()
    }

    fn encode(&self, output: &mut Encoder) {
        output.array(self.as_deref());
    }
}

/// Opaque bytes, such as a group member's subscription. They are copied out of the frame, because they are kept long
/// after it and must not keep all of it alive. Null reads as empty.
impl Wire for Bytes {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        Ok(Bytes::copy_from_slice(&input.bytes()?.unwrap_or_default()))
    }

    fn encode(&self, output: &mut Encoder) {
        output.bytes(std::slice::from_ref(self));
    }
}

/// Record batches end to end, never copied when decoded. Null reads as empty, and empty is never written as null,
/// which some clients cannot read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records(Vec<Bytes>);

impl Records {
    /// Free for decoded records, which are in one piece.
    pub fn into_bytes(self) -> Bytes {
        match <[Bytes; 1]>::try_from(self.0) {
            Ok([whole]) => whole,
            Err(parts) => parts.concat().into(),
        }
    }
}

impl FromIterator<Bytes> for Records {
    fn from_iter<I: IntoIterator<Item = Bytes>>(batches: I) -> Records {
        Records(batches.into_iter().collect())
    }
}

impl Wire for Records {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError> {
        Ok(input.bytes()?.into_iter().filter(|bytes| !bytes.is_empty()).collect())
    }

    fn encode(&self, output: &mut Encoder) {
        output.bytes(&self.0);
    }
}
