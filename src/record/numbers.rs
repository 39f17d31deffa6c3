//! Carries JSON's numbers through expressions without loss. MiniJinja has integers of 128 bits, and doubles.

use std::collections::HashMap;
use std::fmt;

use minijinja::Value;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Keeps integers over 64 bits whole, where `serde_json` would round them.
pub fn parse(json: &RawValue) -> Result<Value, serde_json::Error> {
    Exact(&mut Literals(json.get())).deserialize(&mut serde_json::Deserializer::from_str(json.get()))
}

/// How a record wrote the numbers that have more digits than a double, by the double that stands for each.
/// `None` where one double stands for different numbers.
pub struct Spellings<'a>(HashMap<u64, Option<&'a str>>);

impl<'a> Spellings<'a> {
    pub fn of(sources: &[&'a RawValue]) -> Spellings<'a> {
        let doubles = || {
            let literals = sources.iter().flat_map(|&json| Literals(json.get()));
            let fractions = literals.filter(|literal| integer(literal).is_none());
            fractions.filter_map(|literal| Some((literal, literal.parse::<f64>().ok()?)))
        };
        let is_rounded = |(literal, double): &(&str, f64)| !digits(literal).eq(digits(&format!("{double:e}")));
        let rounded = doubles().filter(is_rounded).map(|(literal, double)| (double.to_bits(), Some(literal)));
        let mut spellings = HashMap::from_iter(rounded);
        for (literal, double) in doubles() {
            if let Some(known) = spellings.get_mut(&double.to_bits()) {
                known.take_if(|known| !digits(known).eq(digits(literal)));
            }
        }
        Spellings(spellings)
    }

    /// `Ok(None)` if the double is all there is to it.
    pub fn spell(&self, double: f64) -> Result<Option<&'a str>, String> {
        let ambiguous = || format!("the record has numbers near {double:e} that differ only in their last digits");
        self.0.get(&double.to_bits()).map(|known| known.ok_or_else(ambiguous)).transpose()
    }
}

/// The significant ones.
fn digits(literal: &str) -> impl Iterator<Item = u8> {
    let mantissa = literal.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit)
}

fn integer(literal: &str) -> Option<Value> {
    literal.parse::<i128>().map(Value::from).or_else(|_| literal.parse::<u128>().map(Value::from)).ok()
}

/// The numbers in valid JSON, as they are written.
struct Literals<'a>(&'a str);

impl<'a> Iterator for Literals<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let (mut bytes, mut in_string) = (self.0.bytes().enumerate(), false);
        let start = loop {
            match bytes.next()? {
                (_, b'\\') => _ = bytes.next(),
                (_, b'"') => in_string = !in_string,
                (at, b'-' | b'0'..=b'9') if !in_string => break at,
                _ => {}
            }
        };
        let end = bytes.find(|(_, byte)| !matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.' | b'e' | b'E'));
        let (before, rest) = self.0.split_at(end.map_or(self.0.len(), |(at, _)| at));
        self.0 = rest;
        Some(&before[start..])
    }
}

/// Takes one literal for each number that it is shown.
struct Exact<'a, 'json>(&'a mut Literals<'json>);

impl<'de> DeserializeSeed<'de> for Exact<'_, '_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Exact<'_, '_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(().into())
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(truth.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        self.0.next();
        Ok(number.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        self.0.next();
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(self.0.next().and_then(integer).unwrap_or_else(|| number.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(Exact(&mut *self.0))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some(key) = access.next_key::<Value>()? {
            pairs.push((key, access.next_value_seed(Exact(&mut *self.0))?));
        }
        Ok(Value::from_pairs(pairs))
    }
}
