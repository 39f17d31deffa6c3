//! What a pipeline fetches for each record, in which order, and with which keys. It does no I/O.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde_json::value::{RawValue, to_raw_value};

use crate::context::feast::Entities;
use crate::context::index::Filter;
use crate::manifest::{KeyError, Lookup, Name, PipelineSpec, RetrieveSpec};
use crate::pipeline::failure::{Failure, FailureKind};
use crate::record::{Decoded, Expression, Names, Scope, Sight, Template};

/// Of the JSON that one expression gives.
const KEY_BYTES_MAX: usize = 16 << 10;

pub struct Plan {
    /// What is in one round is fetched at once, and needs only what the rounds before it have found.
    pub rounds: Vec<Vec<Want>>,
}

/// A look-up, or the passages.
pub struct Want {
    /// As templates see it.
    pub name: String,
    /// As the manifest has it.
    pub key: String,
    source: Source,
}

enum Source {
    Table { table: Name, key: Part },
    Feast { entities: Vec<Part> },
    Index { query: Template, filter: BTreeMap<String, Part> },
}

/// An expression, and its key in the manifest.
struct Part {
    key: String,
    expression: Expression,
}

/// What one record asks of a source.
pub enum Query {
    /// A key is null, so nothing can be found.
    Void,
    Row {
        table: Name,
        key: String,
    },
    Features(Entities),
    Passages {
        query: String,
        filter: Filter,
    },
}

impl Plan {
    /// `None` for a pipeline that fetches nothing.
    pub fn compile(pipeline: &Name, spec: &PipelineSpec, names: &Names) -> Result<Option<Plan>, KeyError> {
        let compiler = Compiler { pipeline, spec, sight: Sight::Enriching(names) };
        let lookups = spec.lookup.iter().map(|(name, lookup)| compiler.lookup(name, lookup));
        let wants = lookups.chain(spec.retrieve.iter().map(|retrieve| compiler.retrieve(retrieve)));
        let (mut left, mut rounds) = (wants.collect::<Result<Vec<_>, _>>()?, Vec::new());
        while !left.is_empty() {
            let unknown = Vec::from_iter(left.iter().map(|want| want.name.clone()));
            let awaited = |want: &Want| unknown.iter().find(|name| want.uses(name));
            let (ready, later): (Vec<_>, _) = left.into_iter().partition(|want| awaited(want).is_none());
            if ready.is_empty() {
                let circle = Vec::from_iter(later.iter().filter_map(|it| Some((it, awaited(it)?))));
                let needs = Vec::from_iter(circle.iter().map(|(it, other)| format!("{} needs {other}", it.name)));
                return Err(compiler.refuse("lookup", format!("none of these can be first: {}", needs.join(", "))));
            }
            rounds.push(ready);
            left = later;
        }
        Ok((!rounds.is_empty()).then_some(Plan { rounds }))
    }

    /// Its templates and expressions, as they are written.
    pub fn sources(spec: &PipelineSpec) -> impl Iterator<Item = &String> {
        let keys = spec.lookup.values().flat_map(|lookup| match lookup {
            Lookup::Table(it) => vec![&it.key],
            Lookup::Feast(it) => it.entities.values().collect(),
        });
        keys.chain(spec.retrieve.iter().flat_map(|it| it.filter.values().chain([&it.query])))
    }
}

impl Want {
    pub fn query(&self, scope: &Scope, record: &Decoded) -> Result<Query, Failure> {
        Ok(match &self.source {
            Source::Table { table, key } => key.json(scope, record)?.map_or(Query::Void, |json| {
                let key = serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
                Query::Row { table: table.clone(), key }
            }),
            Source::Feast { entities } => {
                let values = entities.iter().map(|part| part.entity(scope, record));
                values.collect::<Result<Option<Entities>, _>>()?.map_or(Query::Void, Query::Features)
            }
            Source::Index { query, filter } => {
                let mut fields = BTreeMap::new();
                for (field, part) in filter {
                    let value = part.json(scope, record)?.ok_or_else(|| fault(&part.key, "it gives none"))?;
                    fields.insert(field, value);
                }
                let filter = serde_json::to_value(fields).and_then(serde_json::from_value);
                Query::Passages {
                    query: query.render(scope).map_err(|error| fault("retrieve.query", error))?,
                    filter: filter.map_err(|error| fault("retrieve.filter", error))?,
                }
            }
        })
    }

    pub fn fail(&self, kind: FailureKind, problem: impl Display) -> Failure {
        Failure::new(kind, format!("{}: {problem}", self.key))
    }

    fn uses(&self, name: &str) -> bool {
        let uses = |part: &Part| part.expression.uses(name);
        match &self.source {
            Source::Table { key, .. } => uses(key),
            Source::Feast { entities } => entities.iter().any(uses),
            Source::Index { query, filter } => query.uses(name) || filter.values().any(uses),
        }
    }
}

impl Part {
    /// `None` for a null. As JSON, a number keeps all its digits.
    fn json(&self, scope: &Scope, record: &Decoded) -> Result<Option<Box<RawValue>>, Failure> {
        let json = self.expression.json(scope, record).map_err(|error| fault(&self.key, error))?;
        if json.len() > KEY_BYTES_MAX {
            return Err(fault(&self.key, format!("it gives {} bytes, and the limit is {KEY_BYTES_MAX}", json.len())));
        }
        serde_json::from_slice(&json).map_err(|error| fault(&self.key, error))
    }

    /// Feast would take both 1.5 and true for 1, and answer with another's features. Where its join key is a text, it
    /// would take 7.0 for "7.0".
    fn entity(&self, scope: &Scope, record: &Decoded) -> Result<Option<Box<RawValue>>, Failure> {
        match self.json(scope, record)? {
            Some(json) if !json.get().starts_with('"') => {
                let whole = json.get().strip_suffix(".0").unwrap_or(json.get()).parse::<i128>();
                let whole = whole.map_err(|_| fault(&self.key, "an entity is a text or a whole number"))?;
                Ok(Some(to_raw_value(&whole).expect("a number is JSON")))
            }
            json => Ok(json),
        }
    }
}

struct Compiler<'a> {
    pipeline: &'a Name,
    spec: &'a PipelineSpec,
    sight: Sight<'a>,
}

impl Compiler<'_> {
    fn lookup(&self, name: &str, lookup: &Lookup) -> Result<Want, KeyError> {
        let key = format!("lookup.{name}");
        let source = match lookup {
            Lookup::Table(it) => {
                Source::Table { table: it.table.clone(), key: self.part(format!("{key}.key"), &it.key)? }
            }
            Lookup::Feast(it) => {
                let parts =
                    it.entities.iter().map(|(join, source)| self.part(format!("{key}.entities.{join}"), source));
                Source::Feast { entities: parts.collect::<Result<_, _>>()? }
            }
        };
        Ok(Want { name: name.to_owned(), key, source })
    }

    fn retrieve(&self, retrieve: &RetrieveSpec) -> Result<Want, KeyError> {
        let query = Template::seeing(self.sight, &retrieve.query, self.spec.format);
        let (query, mut filter) = (query.map_err(|error| self.refuse("retrieve.query", error))?, BTreeMap::new());
        for (field, source) in &retrieve.filter {
            filter.insert(field.clone(), self.part(format!("retrieve.filter.{field}"), source)?);
        }
        let source = Source::Index { query, filter };
        Ok(Want { name: Names::PASSAGES.to_owned(), key: "retrieve".to_owned(), source })
    }

    fn part(&self, key: String, source: &str) -> Result<Part, KeyError> {
        let expression = Expression::compile(source, self.spec.format, self.sight);
        Ok(Part { expression: expression.map_err(|error| self.refuse(&key, error))?, key })
    }

    fn refuse(&self, key: &str, problem: impl ToString) -> KeyError {
        KeyError::new(format!("pipelines.{}.{key}", self.pipeline), problem.to_string())
    }
}

fn fault(key: &str, problem: impl Display) -> Failure {
    Failure::new(FailureKind::Template, format!("{key}: {problem}"))
}
