//! What a request says in its path and its query, read as leniently as Confluent's server does.

use std::str::FromStr;

use axum::extract::{FromRequestParts, Query, RawPathParams};
use axum::http::request::Parts;

use super::refusal::{Code, Refusal};
use crate::cluster::catalog::schemas::{Subject, VersionNumber};
use crate::registry::Pick;

/// The parameters of all routes. Those that are unknown are ignored, since clients gain some with every release.
#[derive(Default)]
pub struct Asked {
    pub subject: Option<Subject>,
    pub version: Option<Pick>,
    pub subject_prefix: String,
    pub format: Format,
    pub normalize: bool,
    pub deleted: bool,
    pub deleted_only: bool,
    pub latest_only: bool,
    pub permanent: bool,
    pub verbose: bool,
    pub force: bool,
    pub default_to_global: bool,
    offset: usize,
    limit: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Format {
    #[default]
    Text,
    /// Protobuf as a descriptor in base64.
    Serialized,
    /// Avro with its references written out.
    Resolved,
}

impl<S: Send + Sync> FromRequestParts<S> for Asked {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, state: &S) -> Result<Asked, Refusal> {
        let path = RawPathParams::from_request_parts(request, state).await;
        let path = path.map_err(|error| Refusal::new(Code::BAD_REQUEST, error.body_text()))?;
        let query = Query::<Vec<(String, String)>>::try_from_uri(&request.uri);
        let query = query.map_err(|error| Refusal::new(Code::BAD_REQUEST, error.body_text()))?;
        let mut asked = Asked::default();
        for (name, value) in &path {
            match name {
                "subject" => asked.subject = Some(subject(value)?),
                "version" => asked.version = Some(version(value)?),
                _ => {}
            }
        }
        query.iter().filter(|(_, value)| !value.is_empty()).try_for_each(|(name, value)| asked.note(name, value))?;
        Ok(asked)
    }
}

impl Asked {
    fn note(&mut self, name: &str, value: &str) -> Result<(), Refusal> {
        // Python writes `True`.
        let flag = || parse::<bool>(name, &value.to_ascii_lowercase(), "true or false");
        match name {
            "normalize" => self.normalize = flag()?,
            "deleted" => self.deleted |= flag()?,
            "deletedOnly" | "deleted_only" => self.deleted_only = flag()?,
            "latestOnly" => self.latest_only = flag()?,
            "permanent" => self.permanent = flag()?,
            "verbose" => self.verbose = flag()?,
            "force" => self.force = flag()?,
            "defaultToGlobal" => self.default_to_global = flag()?,
            "offset" => self.offset = parse(name, value, "a count")?,
            "limit" => self.limit = parse::<i64>(name, value, "a count, or -1")?.try_into().ok(),
            "subjectPrefix" => self.subject_prefix = unqualified(value.strip_prefix(":*:").unwrap_or(value))?.into(),
            // It only says in which context to look for an id.
            "subject" => _ = unqualified(value)?,
            "format" => {
                self.format = match value.to_ascii_lowercase().as_str() {
                    "default" => Format::Text,
                    "serialized" => Format::Serialized,
                    "resolved" => Format::Resolved,
                    _ => return Err(Refusal::unsupported(&format!("format={value}"))),
                }
            }
            "fetchMaxId" if flag()? => return Err(Refusal::unsupported(name)),
            "findTags" | "ruleType" => return Err(Refusal::unsupported(&format!("data contracts ({name})"))),
            "referenceFormat" | "reference_format" if !value.eq_ignore_ascii_case("default") => {
                return Err(Refusal::unsupported(&format!("contexts ({name}={value})")));
            }
            _ => {}
        }
        Ok(())
    }

    /// For a route that has one in its path.
    pub fn subject(&self) -> &Subject {
        self.subject.as_ref().expect("the route names a subject")
    }

    /// Whether a list shows something that is deleted, or is not.
    pub fn shows(&self, deleted: bool) -> bool {
        if self.deleted_only { deleted } else { self.deleted || !deleted }
    }

    pub fn page<T>(&self, all: impl IntoIterator<Item = T>) -> Vec<T> {
        all.into_iter().skip(self.offset).take(self.limit.unwrap_or(usize::MAX)).collect()
    }
}

pub fn subject(text: &str) -> Result<Subject, Refusal> {
    Subject::new(unqualified(text)?).ok_or_else(|| {
        let rule = format!("a subject has 1 to {} bytes, and no control character", Subject::BYTES_MAX);
        Refusal::new(Code::INVALID_SUBJECT, rule)
    })
}

/// A name may begin with its context, as in `:.staging:orders-value`. Only the default one, `.`, exists.
fn unqualified(text: &str) -> Result<&str, Refusal> {
    let name = text.strip_prefix(":.:").unwrap_or(text);
    if name.starts_with(":.") { Err(Refusal::unsupported("contexts")) } else { Ok(name) }
}

pub fn version(text: &str) -> Result<Pick, Refusal> {
    match text.parse::<i32>() {
        Ok(number @ 1..) => Ok(Pick::Number(VersionNumber(number as u32))),
        Ok(-1) => Ok(Pick::Latest),
        _ if text.eq_ignore_ascii_case("latest") => Ok(Pick::Latest),
        _ => {
            let rule = format!("a version is 1 to {}, or latest, not {text:?}", VersionNumber::MAX);
            Err(Refusal::new(Code::INVALID_VERSION, rule))
        }
    }
}

fn parse<T: FromStr>(name: &str, value: &str, expected: &str) -> Result<T, Refusal> {
    value.parse().map_err(|_| Refusal::new(Code::BAD_REQUEST, format!("{name} is {expected}, not {value:?}")))
}
