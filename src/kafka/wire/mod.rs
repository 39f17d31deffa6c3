//! Kafka's wire format: primitives, frames, headers, and the macro that declares a message.
//!
//! Decoding trusts nothing. A length or count is checked against the bytes that remain before anything is allocated,
//! and a message may hold only so many elements, so its decoded form stays close to its size on the wire.

mod decode;
mod encode;
mod error_code;
mod frame;
mod header;
#[cfg(test)]
mod tests;
mod types;

pub use decode::{DecodeError, Decoder};
pub use encode::Encoder;
pub use error_code::ErrorCode;
pub use frame::{Frame, FrameError, IncomingFrame, MAX_FRAME_BYTES};
pub use header::{RequestHeader, ResponseHeader};
pub use types::Records;

/// The longest string, in either of its encodings.
const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// A value with a form on the wire.
pub trait Wire: Sized {
    fn decode(input: &mut Decoder) -> Result<Self, DecodeError>;
    fn encode(&self, output: &mut Encoder);
}

/// Which form of a message is in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version {
    pub number: i16,
    /// Flexible versions write lengths as varints, and end each struct with tagged fields.
    pub flexible: bool,
}

impl Version {
    /// The form that every peer understands, and that headers start in.
    pub const OLDEST: Version = Version { number: 0, flexible: false };
}

/// Declares structs and their wire form. A field is `name: Type [versions] = default`, where the last two parts are
/// optional. Outside its versions a field is not written, and is read as its default. Tagged fields are all optional
/// in the protocol. Those under `tagged` are written unless they have their default, and all that arrive are skipped.
macro_rules! messages {
    ($(
        $(#[$about:meta])*
        struct $name:ident {
            $($(#[$field_about:meta])* $field:ident: $type:ty $([$versions:expr])? $(= $default:expr)?,)*
        }
        $(tagged { $($tag:literal => $tagged:ident: $tagged_type:ty [$tagged_versions:expr],)* })?
    )*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$field_about])* pub $field: $type,)*
            $($(pub $tagged: $tagged_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: $crate::kafka::wire::messages!(@default $($default)?),)*
                    $($($tagged: Default::default(),)*)?
                }
            }
        }

        impl $crate::kafka::wire::Wire for $name {
            fn decode(input: &mut $crate::kafka::wire::Decoder) -> Result<Self, $crate::kafka::wire::DecodeError> {
                let message = Self {
                    $($field: match $crate::kafka::wire::messages!(@present input $($versions)?) {
                        true => <$type>::decode(input)?,
                        false => $crate::kafka::wire::messages!(@default $($default)?),
                    },)*
                    $($($tagged: Default::default(),)*)?
                };
                input.skip_tagged_fields()?;
                Ok(message)
            }

            fn encode(&self, output: &mut $crate::kafka::wire::Encoder) {
                $(if $crate::kafka::wire::messages!(@present output $($versions)?) {
                    self.$field.encode(output);
                })*
                output.tagged_fields([$($(output.tagged($tag, $tagged_versions, &self.$tagged),)*)?]);
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
    (@present $codec:ident) => { true };
    (@present $codec:ident $versions:expr) => { ($versions).contains(&$codec.version().number) };
}
pub(crate) use messages;
