//! The JSON that a value is decoded to. Every limit on decoding is kept here, since a few bytes can claim any amount.

use std::fmt::Display;
use std::io::Write;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::effort::{Effort, Spent};
use super::notation;

/// Leaves room for a result around it, within the 128 levels that `serde_json` reads.
const DEPTH_MAX: usize = 100;
const VALUES_MAX: usize = 250_000;
const BYTES_MAX: usize = 16 << 20;
const STEPS_MAX: usize = 2_000_000;

/// Why bytes are no value of their schema.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("it ends too soon")]
    Cut,
    #[error("{0} bytes are left over")]
    Trailing(usize),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("it is nested more than {DEPTH_MAX} deep")]
    TooDeep,
    #[error("it has more than {VALUES_MAX} values")]
    TooManyValues,
    #[error("as JSON it has more than {} MiB", BYTES_MAX >> 20)]
    TooLarge,
    #[error("reading it takes more than {STEPS_MAX} steps")]
    TooSlow,
}

pub struct Output {
    text: Vec<u8>,
    depth: usize,
    values: usize,
    effort: Effort,
    last_key: Range<usize>,
}

impl Output {
    pub fn new() -> Output {
        Output { text: Vec::with_capacity(256), depth: 0, values: 0, effort: Effort(STEPS_MAX), last_key: 0..0 }
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.text
    }

    /// In quotes. It tells about where decoding has failed.
    pub fn last_key(&self) -> Option<&str> {
        str::from_utf8(&self.text[self.last_key.clone()]).ok().filter(|key| !key.is_empty())
    }

    /// For work that may write nothing.
    pub fn spend(&mut self, steps: usize) -> Result<(), Flaw> {
        self.effort.spend(steps).map_err(|Spent| Flaw::TooSlow)
    }

    /// Begins an array or an object.
    pub fn open(&mut self, bracket: char) -> Result<(), Flaw> {
        self.depth += 1;
        if self.depth > DEPTH_MAX { Err(Flaw::TooDeep) } else { self.raw(bracket) }
    }

    pub fn close(&mut self, bracket: char) -> Result<(), Flaw> {
        self.depth -= 1;
        self.text.push(bracket as u8);
        Ok(())
    }

    pub fn key(&mut self, name: &str) -> Result<(), Flaw> {
        self.separate();
        let start = self.text.len();
        self.quote(name)?;
        self.last_key = start..self.text.len();
        self.text.push(b':');
        Ok(())
    }

    /// A value that displays as JSON.
    pub fn raw(&mut self, json: impl Display) -> Result<(), Flaw> {
        self.begin_value()?;
        write!(self, "{json}").map_err(|_| Flaw::TooLarge)
    }

    pub fn string(&mut self, text: &str) -> Result<(), Flaw> {
        self.begin_value()?;
        self.quote(text)
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        self.string(&BASE64_STANDARD.encode(bytes))
    }

    pub fn decimal(&mut self, unscaled: &[u8], scale: i64) -> Result<(), Flaw> {
        let number = notation::decimal(unscaled, scale).ok_or(Flaw::Invalid("a decimal has too many digits"))?;
        self.spend(unscaled.len() * number.len() / 32)?;
        self.raw(number)
    }

    /// With the fewest digits that mean the same in its own width.
    pub fn float(&mut self, number: impl Into<f64> + Serialize + Copy) -> Result<(), Flaw> {
        match number.into() {
            f64::INFINITY => self.string("Infinity"),
            f64::NEG_INFINITY => self.string("-Infinity"),
            wide if wide.is_nan() => self.string("NaN"),
            _ => self.begin_value().and_then(|()| serde_json::to_writer(self, &number).map_err(|_| Flaw::TooLarge)),
        }
    }

    fn quote(&mut self, text: &str) -> Result<(), Flaw> {
        serde_json::to_writer(self, text).map_err(|_| Flaw::TooLarge)
    }

    fn begin_value(&mut self) -> Result<(), Flaw> {
        self.separate();
        self.values += 1;
        if self.values > VALUES_MAX { Err(Flaw::TooManyValues) } else { Ok(()) }
    }

    fn separate(&mut self) {
        if !matches!(self.text.last(), None | Some(b'[' | b'{' | b':')) {
            self.text.push(b',');
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.text.len() + bytes.len() > BYTES_MAX {
            return Err(std::io::ErrorKind::QuotaExceeded.into());
        }
        self.text.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn utf8(bytes: &[u8]) -> Result<&str, Flaw> {
    str::from_utf8(bytes).map_err(|_| Flaw::Invalid("a string is not UTF-8"))
}
