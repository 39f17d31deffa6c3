//! State that a client holds for the node, as text that needs no escaping in a URL.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Nothing vouches for one that comes back, so whatever it says must be harmless.
#[derive(Clone, Debug, PartialEq)]
pub struct Token<T>(pub T);

impl<T: Serialize> Serialize for Token<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let bytes = postcard::to_stdvec(&self.0).map_err(serde::ser::Error::custom)?;
        output.serialize_str(&BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Token<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Token<T>, D::Error> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(String::deserialize(input)?).unwrap_or_default();
        match postcard::take_from_bytes(&bytes) {
            Ok((state, [])) => Ok(Token(state)),
            _ => Err(D::Error::custom("no node gave this out; pass on an earlier answer's text unchanged")),
        }
    }
}
