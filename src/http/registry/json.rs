//! The bodies of requests and answers. The names are the JSON's, in camel case.

use std::sync::Arc;

use serde::de::{Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::query::{self, Format};
use super::refusal::{Code, Refusal};
use crate::cluster::catalog::schemas::{
    Compatibility, Mode, Schema, SchemaId, SchemaKind, Schemas, Subject, VersionNumber,
};
use crate::registry::{Mention, SchemaRegistry, Submission, Version, Wish};

/// It takes what [`ShownVersion`] gives, so that a version can be copied from another registry as it is.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SchemaBody {
    #[serde(deserialize_with = "quoted")]
    schema: String,
    schema_type: Option<SchemaKind>,
    references: Option<Vec<Link>>,
    id: Option<i32>,
    guid: Option<Uuid>,
    version: Option<i32>,
    metadata: Option<Unsupported>,
    rule_set: Option<Unsupported>,
    schema_tags_to_add: Option<Unsupported>,
    schema_tags_to_remove: Option<Unsupported>,
    deleted: Option<Unsupported>,
    #[serde(rename = "subject")]
    _subject: Option<IgnoredAny>,
    #[serde(rename = "ts")]
    _time: Option<IgnoredAny>,
    #[serde(rename = "propagateSchemaTags")]
    _propagate_tags: Option<IgnoredAny>,
}

/// A reference.
#[derive(Serialize, Deserialize)]
struct Link {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownSchema {
    id: SchemaId,
    guid: Uuid,
    schema_type: SchemaKind,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    references: Vec<Link>,
    pub schema: String,
}

#[derive(Serialize)]
pub struct ShownVersion {
    subject: Subject,
    version: VersionNumber,
    #[serde(flatten)]
    pub schema: ShownSchema,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
}

/// It leaves the text out. Python's client would cache that, and later take it for a Protobuf descriptor.
#[derive(Serialize)]
pub struct Registered {
    pub id: SchemaId,
    pub guid: Uuid,
    pub version: VersionNumber,
}

#[derive(Serialize)]
pub struct Place {
    pub subject: Subject,
    pub version: VersionNumber,
}

#[derive(Serialize)]
pub struct Verdict {
    pub is_compatible: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConfigBody {
    compatibility: Option<String>,
    compatibility_level: Option<String>,
    normalize: Option<bool>,
    alias: Option<Unsupported>,
    compatibility_group: Option<Unsupported>,
    compatibility_policy: Option<Unsupported>,
    default_metadata: Option<Unsupported>,
    override_metadata: Option<Unsupported>,
    default_rule_set: Option<Unsupported>,
    override_rule_set: Option<Unsupported>,
    validate_fields: Option<Unsupported>,
    validate_rules: Option<Unsupported>,
}

/// What was set.
#[derive(Clone, Copy, Serialize)]
pub struct Configured {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compatibility: Option<Compatibility>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalize: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownConfig {
    pub compatibility_level: Compatibility,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalize: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModeBody<M = Mode> {
    pub mode: M,
}

/// A key that clients send though they have nothing to put in it.
struct Unsupported {
    is_empty: bool,
}

impl SchemaBody {
    pub fn parse(self, normalize: bool) -> Result<(Submission, Wish), Refusal> {
        Unsupported::refuse([
            ("data contracts (metadata)", self.metadata),
            ("data contracts (ruleSet)", self.rule_set),
            ("data contracts (schemaTagsToAdd)", self.schema_tags_to_add),
            ("data contracts (schemaTagsToRemove)", self.schema_tags_to_remove),
            ("registering a version as deleted; delete it afterwards", self.deleted),
        ])?;
        let mention = |Link { name, subject, version }| -> Result<Mention, Refusal> {
            Ok(Mention { name, subject: query::subject(&subject)?, version: query::version(&version.to_string())? })
        };
        let references = self.references.into_iter().flatten().map(mention).collect::<Result<_, _>>()?;
        // Clients write 0 or -1 for none.
        let given = |number: Option<i32>| number.filter(|&number| number > 0).map(|number| number as u32);
        let (id, version) = (given(self.id).map(SchemaId), given(self.version).map(VersionNumber));
        let submission =
            Submission { kind: self.schema_type.unwrap_or_default(), text: self.schema, references, normalize };
        Ok((submission, Wish { id, guid: self.guid, version }))
    }
}

impl ShownSchema {
    pub fn of(schema: &Schema) -> ShownSchema {
        let references = schema.references.iter();
        let references = references.map(|it| Link {
            name: it.name.clone(),
            subject: it.subject.to_string(),
            version: it.version.0.into(),
        });
        let (id, guid, text) = (schema.id, schema.guid, schema.text.clone());
        ShownSchema { id, guid, schema_type: schema.kind, references: references.collect(), schema: text }
    }

    /// A format means nothing for the kinds that it is not for.
    pub async fn formatted(
        mut self,
        format: Format,
        registry: &SchemaRegistry,
        schemas: &Arc<Schemas>,
    ) -> Result<ShownSchema, Refusal> {
        match (format, self.schema_type) {
            (Format::Serialized, SchemaKind::Protobuf) => {
                self.schema = registry.serialized(schemas, self.id).await?.unwrap_or(self.schema);
            }
            (Format::Resolved, SchemaKind::Avro) if !self.references.is_empty() => {
                return Err(Refusal::unsupported("format=resolved for a schema with references"));
            }
            _ => {}
        }
        Ok(self)
    }
}

impl ShownVersion {
    pub fn of(Version { subject, number, schema, deleted }: Version) -> ShownVersion {
        ShownVersion { subject, version: number, schema: ShownSchema::of(&schema), deleted }
    }
}

impl ConfigBody {
    pub fn parse(self) -> Result<Configured, Refusal> {
        Unsupported::refuse([
            ("aliases", self.alias),
            ("data contracts (compatibilityGroup)", self.compatibility_group),
            ("compatibilityPolicy", self.compatibility_policy),
            ("data contracts (defaultMetadata)", self.default_metadata),
            ("data contracts (overrideMetadata)", self.override_metadata),
            ("data contracts (defaultRuleSet)", self.default_rule_set),
            ("data contracts (overrideRuleSet)", self.override_rule_set),
            ("validateFields", self.validate_fields),
            ("validateRules", self.validate_rules),
        ])?;
        let level = self.compatibility.or(self.compatibility_level);
        let compatibility = level.map(|level| named(&level, Code::INVALID_LEVEL)).transpose()?;
        Ok(Configured { compatibility, normalize: self.normalize })
    }
}

impl ModeBody<String> {
    pub fn parse(self) -> Result<Mode, Refusal> {
        named(&self.mode, Code::INVALID_MODE)
    }
}

fn quoted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = <&RawValue>::deserialize(deserializer)?.get();
    serde_json::from_str(text).map_err(|_| D::Error::custom("\"schema\" is the schema's text as one JSON string"))
}

/// An enum's variant, in any case.
fn named<T: for<'a> Deserialize<'a>>(name: &str, invalid: Code) -> Result<T, Refusal> {
    T::deserialize(Value::from(name.to_ascii_uppercase())).map_err(|error| Refusal::new(invalid, error))
}

impl Unsupported {
    /// Nothing longer is parsed to find out.
    const EMPTY_BYTES_MAX: usize = 1024;

    fn refuse<const N: usize>(keys: [(&str, Option<Unsupported>); N]) -> Result<(), Refusal> {
        let given = keys.into_iter().find(|(_, value)| value.as_ref().is_some_and(|it| !it.is_empty));
        given.map_or(Ok(()), |(what, _)| Err(Refusal::unsupported(what)))
    }
}

impl<'de> Deserialize<'de> for Unsupported {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Unsupported, D::Error> {
        fn is_empty(value: &Value) -> bool {
            match value {
                Value::Object(entries) => entries.values().all(is_empty),
                Value::Array(items) => items.is_empty(),
                value => value.is_null() || *value == false || *value == "",
            }
        }
        let text = <&RawValue>::deserialize(deserializer)?.get();
        let is_short = text.len() <= Unsupported::EMPTY_BYTES_MAX;
        Ok(Unsupported { is_empty: is_short && serde_json::from_str(text).is_ok_and(|value| is_empty(&value)) })
    }
}
