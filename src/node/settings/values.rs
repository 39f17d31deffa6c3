//! Values that a flag, a variable and a key of the config file all write in the same way.

use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

#[derive(Clone, Copy, Debug)]
pub struct ListenAddress(pub SocketAddr);

#[derive(Clone, Copy, Debug)]
pub struct Timeout(pub Duration);

/// Any number, between commas.
#[derive(Clone, Debug)]
pub struct Several<T>(pub Vec<T>);

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<ListenAddress, String> {
        let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        found.map(ListenAddress).ok_or_else(|| format!("{text:?} is not an address like \"127.0.0.1:9092\""))
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Timeout, String> {
        let is_sensible = |span: &Duration| !span.is_zero() && *span <= Duration::from_hours(365 * 24);
        let span = humantime::parse_duration(text).ok().filter(is_sensible);
        span.map(Timeout).ok_or_else(|| format!("{text:?} is not a duration like \"30s\", above 0 and up to a year"))
    }
}

impl<T: FromStr<Err: Display>> FromStr for Several<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Several<T>, String> {
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.map(T::from_str).collect::<Result<_, _>>().map(Several).map_err(|error| error.to_string())
    }
}

pub fn one_or_more<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(input: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a name or a list of names")]
    enum Texts {
        One(String),
        More(Vec<String>),
    }
    let texts = match Texts::deserialize(input)? {
        Texts::One(text) => vec![text],
        Texts::More(texts) => texts,
    };
    texts.iter().map(|text| text.parse().map_err(serde::de::Error::custom)).collect()
}

/// Reads a key of the config file as its flag is read.
pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(input: D) -> Result<Option<T>, D::Error> {
    String::deserialize(input)?.parse().map(Some).map_err(serde::de::Error::custom)
}
