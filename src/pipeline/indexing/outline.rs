//! What an index's keys make of a record: its text, its tenant and its metadata.

use std::fmt::Display;

use crate::context::document::{Attribute, Document};
use crate::manifest::{IndexSpec, KeyError, Name};
use crate::pipeline::failure::{Failure, FailureKind};
use crate::pipeline::recipe::Reading;
use crate::record::{Expression, Sight, Template};

const KEY_BYTES_MAX: usize = 1 << 10;
const TEXT_BYTES_MAX: usize = 1 << 20;
/// As for a pipeline's tenant.
const TENANT_BYTES_MAX: usize = 256;
/// Of one field, as JSON.
const FIELD_BYTES_MAX: usize = 4 << 10;

pub struct Outline {
    text: Template,
    tenant: Option<Expression>,
    metadata: Vec<(String, Expression)>,
}

impl Outline {
    pub fn compile(index: &Name, spec: &IndexSpec) -> Result<Outline, KeyError> {
        let refuse = |key: &str, error| KeyError::new(format!("indexes.{index}.{key}"), error);
        let compile = |key: &str, source: &str| {
            Expression::compile_optional(source, spec.format, Sight::Record).map_err(|error| refuse(key, error))
        };
        let fields = spec.metadata.iter();
        let fields = fields.map(|(field, source)| Ok((field.clone(), compile(&format!("metadata.{field}"), source)?)));
        Ok(Outline {
            text: Template::compile(&spec.text, spec.format).map_err(|error| refuse("text", error))?,
            tenant: spec.tenant.as_deref().map(|source| compile("tenant", source)).transpose()?,
            metadata: fields.collect::<Result<_, KeyError>>()?,
        })
    }

    pub fn text(&self, reading: &Reading) -> Result<String, Failure> {
        let text = self.text.render(reading.scope()).map_err(|error| blame("text", error))?;
        check_size("its text", text.len(), TEXT_BYTES_MAX).map(|()| text)
    }

    /// With no chunks yet.
    pub fn document(&self, reading: &Reading, timestamp: i64) -> Result<Document, Failure> {
        let tenant = self.tenant.as_ref().map(|tenant| tenant_of(tenant, reading)).transpose()?;
        let mut document = Document { timestamp, tenant, ..Document::default() };
        for (field, expression) in &self.metadata {
            let attribute = attribute_of(&format!("metadata.{field}"), expression, reading)?;
            document.metadata.extend(attribute.map(|attribute| (field.clone(), attribute)));
        }
        Ok(document)
    }
}

pub fn check_key(key: Option<&[u8]>) -> Result<&str, Failure> {
    match str::from_utf8(key.unwrap_or_default()) {
        Ok("") => Err(Failure::new(FailureKind::Request, "a document needs a key, by which it is replaced or removed")),
        Ok(key) => check_size("its key", key.len(), KEY_BYTES_MAX).map(|()| key),
        Err(_) => Err(Failure::new(FailureKind::Request, "a document's key must be UTF-8")),
    }
}

fn tenant_of(expression: &Expression, reading: &Reading) -> Result<String, Failure> {
    let tenant = expression.text(reading.scope()).map_err(|error| blame("tenant", error))?;
    let tenant = tenant.filter(|tenant| !tenant.is_empty());
    let tenant = tenant.ok_or_else(|| blame("tenant", "the document has none, so no search could find it"))?;
    check_size("its tenant's name", tenant.len(), TENANT_BYTES_MAX).map(|()| tenant)
}

/// `None` if it is null or missing.
fn attribute_of(key: &str, expression: &Expression, reading: &Reading) -> Result<Option<Attribute>, Failure> {
    if matches!(expression.text(reading.scope()), Ok(None)) {
        return Ok(None);
    }
    let json = expression.json(reading.scope(), &reading.decoded).map_err(|error| blame(key, error))?;
    check_size(key, json.len(), FIELD_BYTES_MAX)?;
    serde_json::from_slice(&json).map(Some).map_err(|error| blame(key, error))
}

fn check_size(what: &str, bytes: usize, limit: usize) -> Result<(), Failure> {
    if bytes > limit {
        return Err(Failure::new(FailureKind::TooLarge, format!("{what} has {bytes} bytes, and the limit is {limit}")));
    }
    Ok(())
}

fn blame(key: &str, problem: impl Display) -> Failure {
    Failure::new(FailureKind::Template, format!("{key}: {problem}"))
}
