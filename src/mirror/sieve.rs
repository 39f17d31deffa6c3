//! Which records travel: those that the filter keeps, and that have not been where they would go.

use std::sync::Arc;

use fatwood_storage::batch::{MAX_HEADERS, Record};

use super::fault::Fault;
use super::letters::Complaint;
use super::origin::Place;
use super::shift::Shift;
use crate::cluster::catalog::schemas::Schemas;
use crate::manifest::{Format, MirrorSpec, Name};
use crate::record::schemas::{Frame, Kind, Label, Part};
use crate::record::{Decoded, Expression, Scope, Sight};

/// Decoding takes several times a value's size in memory.
const VALUE_BYTES_MAX: usize = 16 << 20;

pub struct Sieve {
    /// On this side.
    topic: Name,
    destination: Place,
    filter: Option<Expression>,
    /// `None` if the filter does not look at values, which may then be any bytes.
    format: Option<Format>,
}

impl Sieve {
    pub fn new(spec: &MirrorSpec, topic: Name, destination: Place) -> Result<Sieve, Fault> {
        let filter = spec.filter.as_ref().map(|source| Expression::compile(source, spec.format, Sight::Record));
        let filter = filter.transpose().map_err(|error| Fault::Filter(error.to_string()))?;
        let reads_values = spec.filter.as_deref().is_some_and(names_value);
        Ok(Sieve { topic, destination, filter, format: reads_values.then_some(spec.format) })
    }

    pub fn keeps(&self, record: &Record, schemas: &Schemas) -> Result<bool, Complaint> {
        match self.wants(record, schemas)? {
            true if record.headers.len() >= MAX_HEADERS => {
                Err(Complaint::new("too_large", format!("with its origin it has over {MAX_HEADERS} headers")))
            }
            is_wanted => Ok(is_wanted),
        }
    }

    fn wants(&self, record: &Record, schemas: &Schemas) -> Result<bool, Complaint> {
        match &self.filter {
            _ if self.destination.has_had(record) => Ok(false),
            None => Ok(true),
            // A tombstone that cannot be judged travels, since its key may have.
            Some(filter) if record.value.is_none() => {
                Ok(self.format.is_some() || self.ask(filter, record, schemas).unwrap_or(true))
            }
            Some(filter) => self.ask(filter, record, schemas),
        }
    }

    fn ask(&self, filter: &Expression, record: &Record, schemas: &Schemas) -> Result<bool, Complaint> {
        let decoded = match self.format.zip(record.value.as_deref()) {
            Some((_, value)) if value.len() > VALUE_BYTES_MAX => {
                let problem =
                    format!("the value has {} bytes, and a filter reads up to {VALUE_BYTES_MAX}", value.len());
                return Err(Complaint::new("too_large", problem));
            }
            Some((format, value)) => self.decode(format, record, value, schemas)?,
            None => Decoded::Text(String::new()),
        };
        let scope = Scope::of(record, &decoded).map_err(|error| Complaint::new("decode", error))?;
        filter.holds(&scope).map_err(|error| Complaint::new("template", format!("filter: {error}")))
    }

    fn decode(&self, format: Format, record: &Record, value: &[u8], schemas: &Schemas) -> Result<Decoded, Complaint> {
        let refuse = |problem: &dyn ToString| Complaint::new("decode", problem.to_string());
        let read = |bytes: &[u8]| Decoded::new(format, bytes).map_err(|error| refuse(&error));
        let frame = Frame::of(record, Part::Value);
        let kind = match (format, frame.as_ref().filter(|frame| !frame.is_in_header())) {
            // JSON needs no schema, so its frame may be any registry's.
            (Format::Json, Some(Frame { label: Label::Id(_), .. })) => return read(&value[1 + size_of::<u32>()..]),
            (Format::Json, Some(_)) => return read(&value[1 + size_of::<u128>()..]),
            (Format::Json | Format::Text, _) => return read(value),
            (Format::Avro, _) => Kind::Avro,
            (Format::Protobuf, _) => Kind::Protobuf,
        };
        let frame = frame.ok_or_else(|| refuse(&"the value names no schema"))?;
        if frame.schema(schemas).is_none_or(|schema| schema.kind != kind) {
            return Err(refuse(&format!("the value names {}, which is no {kind} schema of this cluster", frame.label)));
        }
        read(&frame.decode(schemas, Some(self.topic.as_str())).map_err(|error| refuse(&error))?.json)
    }
}

impl Shift<'_> {
    /// Asked after records are read, it has each schema that was registered before them, on whichever node.
    pub async fn schemas(&self) -> Result<Arc<Schemas>, Fault> {
        let (spec, metadata) = (&self.crew.mirror.spec, &self.crew.site.metadata);
        if spec.filter.is_some() && matches!(spec.format, Format::Avro | Format::Protobuf) {
            metadata.sync().await?;
        }
        Ok(metadata.catalog().schemas.clone())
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
        let sieve = Sieve::new(&spec, "t".parse().unwrap(), Place::new("far", "t")).unwrap();
        sieve.keeps(record, &Schemas::default()).map_err(|complaint| complaint.kind)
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
        assert_eq!(verdict(by_value, &record(None, Some(b"\0\0\0\0\x07{\"n\": 2}"))), Ok(true));
        assert_eq!(verdict(by_value, &record(None, Some(b"\x01a GUID, 16 bytes{\"n\": 1}"))), Ok(false));
    }

    #[test]
    fn a_record_needs_room_for_its_origin() {
        let crowded =
            |count| Record { headers: vec![Header { key: "h".into(), value: None }; count], ..record(None, None) };
        let verdicts = [MAX_HEADERS - 1, MAX_HEADERS].map(|count| verdict("true", &crowded(count)));
        assert_eq!(verdicts, [Ok(true), Err("too_large")]);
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
