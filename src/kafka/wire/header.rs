//! What comes before the body of a request or a response.

use super::{DecodeError, Decoder, Encoder, Version, Wire};

/// The part of a request's header that is the same in every version. In a flexible one, tagged fields follow.
#[derive(Debug, PartialEq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub api_version: i16,
    pub correlation_id: i32,
    pub client_id: Option<String>,
}

impl RequestHeader {
    /// `input` must be at [`Version::OLDEST`].
    pub fn decode(input: &mut Decoder) -> Result<RequestHeader, DecodeError> {
        Ok(RequestHeader {
            api_key: Wire::decode(input)?,
            api_version: Wire::decode(input)?,
            correlation_id: Wire::decode(input)?,
            client_id: Wire::decode(input)?,
        })
    }

    /// Starts a request whose body will be in `version`.
    pub fn begin(&self, version: Version) -> Encoder {
        let mut output = Encoder::new(Version::OLDEST);
        self.api_key.encode(&mut output);
        self.api_version.encode(&mut output);
        self.correlation_id.encode(&mut output);
        self.client_id.encode(&mut output);
        output.set_version(version);
        output.tagged_fields([]);
        output
    }
}

super::messages! {
    struct ResponseHeader {
        correlation_id: i32,
    }
}
