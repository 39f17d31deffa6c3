//! State that a client holds for the node, as text that needs no escaping in a URL.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Nothing vouches for one that comes back, so whatever it says must be harmless.
#[derive(Clone, Debug, PartialEq)]
pub struct Token<T>(pub T);

impl<T: Serialize> fmt::Display for Token<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(&self.0).map_err(|_| fmt::Error)?))
    }
}

impl<T: DeserializeOwned> FromStr for Token<T> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Token<T>, &'static str> {
        match postcard::take_from_bytes(&BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default()) {
            Ok((state, [])) => Ok(Token(state)),
            _ => Err("no node gave this out; pass on an earlier answer's text unchanged"),
        }
    }
}

impl<T: Serialize> Serialize for Token<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(self)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Token<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Token<T>, D::Error> {
        String::deserialize(input)?.parse().map_err(D::Error::custom)
    }
}
