//! Which records travel: those that the filter keeps, and that have not been where they would go.

use fatwood_storage::batch::Record;

use super::fault::Fault;
use super::letters::Complaint;
use super::origin::Place;
use crate::manifest::{Format, MirrorSpec};
use crate::record::{Decoded, Expression, Scope, Sight};

/// Decoding takes several times a value's size in memory.
const VALUE_BYTES_MAX: usize = 16 << 20;

pub struct Sieve {
    destination: Place,
    filter: Option<Expression>,
    /// `None` if the filter does not look at values, which may then be any bytes.
    format: Option<Format>,
}

impl Sieve {
    pub fn new(spec: &MirrorSpec, destination: Place) -> Result<Sieve, Fault> {
        let filter = spec.filter.as_ref().map(|source| Expression::compile(source, spec.format, Sight::Record));
        let filter = filter.transpose().map_err(|error| Fault::Filter(error.to_string()))?;
        let reads_values = spec.filter.as_deref().is_some_and(names_value);
        Ok(Sieve { destination, filter, format: reads_values.then_some(spec.format) })
    }

    pub fn keeps(&self, record: &Record) -> Result<bool, Complaint> {
        match &self.filter {
            _ if self.destination.has_had(record) => Ok(false),
            None => Ok(true),
            // A tombstone that cannot be judged travels, since its key may have.
            Some(filter) if record.value.is_none() => {
                Ok(self.format.is_some() || self.ask(filter, record).unwrap_or(true))
            }
            Some(filter) => self.ask(filter, record),
        }
    }

    fn ask(&self, filter: &Expression, record: &Record) -> Result<bool, Complaint> {
        let decoded = match self.format.zip(record.value.as_deref()) {
            Some((_, value)) if value.len() > VALUE_BYTES_MAX => {
                let problem =
                    format!("the value has {} bytes, and a filter reads up to {VALUE_BYTES_MAX}", value.len());
                return Err(Complaint::new("too_large", problem));
            }
            Some((format, value)) => Decoded::new(format, value).map_err(|error| Complaint::new("decode", error))?,
            None => Decoded::Text(String::new()),
        };
        let scope = Scope::of(record, &decoded).map_err(|error| Complaint::new("decode", error))?;
        filter.holds(&scope).map_err(|error| Complaint::new("template", format!("filter: {error}")))
    }
}

fn names_value(source: &str) -> bool {
    let environment = minijinja::Environment::new();
    environment.compile_expression(source).map_or(true, |it| it.undeclared_variables(false).contains("value"))
}

#[cfg(test)]
mod tests {
    use fatwood_storage::Offset;
    use fatwood_storage::batch::Header;
    use uuid::Uuid;

    use super::super::origin::Origin;
    use super::*;

    fn record(site: Option<&'static str>, value: Option<&'static [u8]>) -> Record {
        let headers = Vec::from_iter(site.map(|site| Header { key: "site".into(), value: Some(site.into()) }));
        Record { offset: Offset(7), timestamp: 0, key: None, value: value.map(Into::into), headers }
    }

    fn verdict(filter: &str, record: &Record) -> Result<bool, &'static str> {
        let spec = toml::from_str(&format!("bootstrap = ''\nfilter = {filter:?}")).unwrap();
        Sieve::new(&spec, Place::new("far", "t")).unwrap().keeps(record).map_err(|complaint| complaint.kind)
    }

    #[test]
    fn a_value_is_decoded_only_for_a_filter_that_reads_it_and_a_tombstone_travels_in_doubt() {
        let (by_site, by_value) = ("headers.site == 'value'", "value.n > 1");
        assert_eq!(verdict(by_site, &record(Some("value"), Some(b"\xff"))), Ok(true));
        assert_eq!(verdict(by_site, &record(None, Some(b"1"))), Err("template"));
        assert_eq!(verdict(&format!("headers.site is defined and {by_site}"), &record(None, Some(b"1"))), Ok(false));
        assert_eq!(verdict(by_site, &record(None, None)), Ok(true));
        assert_eq!(verdict(by_site, &record(Some("other"), None)), Ok(false));
        assert_eq!(verdict(by_value, &record(None, Some(br#"{"n": 1}"#))), Ok(false));
        assert_eq!(verdict(by_value, &record(None, Some(b"\xff"))), Err("decode"));
        assert_eq!(verdict(by_value, &record(None, None)), Ok(true));
    }

    #[test]
    fn a_record_never_returns_to_a_topic_that_has_had_it() {
        let mut record = record(None, Some(b"1"));
        for (cluster, topic, travels) in
            [("far", "t2", true), ("near", "t", true), ("far", "t", false), ("x", "t", false)]
        {
            Origin::new(&Place::new(cluster, topic), 3, Uuid::from_u128(255), None).stamp(&mut record);
            assert_eq!(verdict("true", &record), Ok(travels), "{cluster}/{topic}");
        }
        assert_eq!(record.headers[0].value.as_deref().unwrap(), b"far/t2/3/7/00000000000000ff");
    }
}
