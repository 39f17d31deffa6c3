//! One request and its response, as far as headers go.

use bytes::Bytes;

use super::budget::Loan;
use crate::kafka::messages::{Api, Request};
use crate::kafka::wire::{
    DecodeError, Decoder, Encoder, ErrorCode, Frame, RequestHeader, ResponseHeader, Version, Wire,
};

/// A request that the protocol has no way to answer. Its connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("a request's header is malformed: {0}")]
    Header(#[from] DecodeError),
    #[error("API key {0} is not supported")]
    UnknownApi(i16),
    #[error("{api:?} version {version} is not supported; the versions are {:?}", api.versions())]
    UnsupportedVersion { api: Api, version: i16 },
    #[error("a {api:?} request of version {version} is malformed: {cause}")]
    Body { api: Api, version: i16, cause: DecodeError },
}

/// A request whose header has been read.
pub struct Call {
    pub api: Api,
    /// As the client sent it. Only for ApiVersions can it be one that is not supported.
    pub version: i16,
    pub client_id: String,
    correlation_id: i32,
    body: Decoder,
}

pub struct Reply {
    pub api: Api,
    pub frame: Frame,
    /// The first error that the response reports.
    pub error: ErrorCode,
    /// Covers a large frame until it has been written.
    pub loan: Option<Loan>,
}

impl Call {
    pub fn parse(frame: Bytes) -> Result<Call, CallError> {
        let mut body = Decoder::new(frame, Version::OLDEST);
        let RequestHeader { api_key, api_version: version, correlation_id, client_id } =
            RequestHeader::decode(&mut body)?;
        let api = Api::from_key(api_key).ok_or(CallError::UnknownApi(api_key))?;
        if api.versions().contains(&version) {
            body.set_version(api.version(version));
            body.skip_tagged_fields()?;
        } else if api != Api::ApiVersions {
            return Err(CallError::UnsupportedVersion { api, version });
        }
        // An ApiVersions request from the future stays at the oldest version: it has no body there, and its sender
        // can read the response.
        Ok(Call { api, version, client_id: client_id.unwrap_or_default(), correlation_id, body })
    }

    /// Bytes after the last field are ignored, as Kafka ignores them: some clients send a few.
    pub fn decode<R: Request>(&mut self) -> Result<R, CallError> {
        assert_eq!(R::API, self.api);
        R::decode(&mut self.body).map_err(|cause| CallError::Body { api: self.api, version: self.version, cause })
    }

    /// Lets go of the request's frame. The call can still be replied to.
    pub fn without_body(self) -> Call {
        Call { body: Decoder::new(Bytes::new(), self.body.version()), ..self }
    }

    pub fn reply(&self, response: &impl Wire) -> Reply {
        let mut output = Encoder::new(self.body.version());
        match self.api {
            // No tagged fields in any version, since the client does not yet know which versions there are.
            Api::ApiVersions => self.correlation_id.encode(&mut output),
            _ => ResponseHeader { correlation_id: self.correlation_id }.encode(&mut output),
        }
        response.encode(&mut output);
        Reply { api: self.api, error: output.first_error(), frame: output.finish(), loan: None }
    }

    /// Decodes the request, has `handler` answer it, and encodes the response.
    pub fn handle<R: Request>(mut self, handler: impl FnOnce(R) -> R::Response) -> Result<Reply, CallError> {
        let response = handler(self.decode()?);
        Ok(self.reply(&response))
    }

    /// The same, for a handler that waits.
    pub async fn answer<R: Request, F: Future<Output = R::Response>>(
        mut self,
        handler: impl FnOnce(R) -> F,
    ) -> Result<Reply, CallError> {
        let response = handler(self.decode()?).await;
        Ok(self.reply(&response))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::kafka::messages::Visitor;

    /// Whether the body decodes. If it does, encoding and decoding it again must change nothing.
    impl Visitor for Call {
        type Output = bool;

        fn visit<R: Request + PartialEq + std::fmt::Debug>(mut self) -> bool {
            let Ok(request) = self.decode::<R>() else { return false };
            let version = self.body.version();
            let mut output = Encoder::new(version);
            request.encode(&mut output);
            assert_eq!(R::decode(&mut Decoder::new(output.finish().to_bytes(), version)), Ok(request));
            true
        }
    }

    fn decodes(api: Api, version: i16, rest: &[u8]) -> bool {
        let header = [api.key().to_be_bytes(), version.to_be_bytes(), [0, 0], [0, 7], [0, 0]].concat();
        Call::parse([&header, rest].concat().into()).is_ok_and(|call| api.visit(call))
    }

    #[test]
    fn noise_is_refused_or_read_consistently_in_every_version() {
        // Mostly small numbers, so that lengths and counts are plausible and decoding gets past the first field.
        let noise = vec(prop_oneof![8 => select(&[0_u8, 0, 0, 1, 1, 2][..]), 1 => any::<u8>()], 0..200);
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
        let decoded = std::cell::Cell::new(0);
        proptest!(config, |(rest in noise)| {
            for &api in Api::ALL {
                decoded.set(decoded.get() + api.versions().filter(|&version| decodes(api, version, &rest)).count());
            }
        });
        assert!(decoded.get() > 500, "only {} inputs were requests", decoded.get());
    }
}
