//! Which names a template or an expression may use, by the step that it belongs to.

use crate::manifest::PipelineSpec;

pub(super) const OWN: [&str; 4] = ["value", "key", "headers", "timestamp"];
pub(super) const RESULT: &str = "result";

/// The names that one pipeline adds to a record's own.
#[derive(Clone, Debug, Default)]
pub struct Names {
    /// Both `records` and `window`.
    pub has_window: bool,
    pub lookups: Vec<String>,
    pub has_passages: bool,
}

/// After the first two, in the order of a pipeline's steps.
#[derive(Clone, Copy)]
pub enum Sight<'a> {
    /// A record alone, outside a pipeline.
    Record,
    /// Any name: a result's `context` has whatever its pipeline had at the time.
    Retained,
    /// For `filter` and `tenant`, which see only the record.
    Arrival(&'a Names),
    /// For the keys of look-ups, and a search.
    Enriching(&'a Names),
    /// For `prompt` and `value`.
    Enriched(&'a Names),
    /// For `reject` and routes.
    Result(&'a Names),
}

impl Names {
    pub const RECORDS: &str = "records";
    pub const WINDOW: &str = "window";
    pub const PASSAGES: &str = "passages";

    pub fn of(spec: &PipelineSpec) -> Names {
        let lookups = spec.lookup.keys().cloned().collect();
        Names { has_window: spec.window.is_some(), lookups, has_passages: spec.retrieve.is_some() }
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    fn all(&self) -> impl Iterator<Item = &str> {
        let lookups = self.lookups.iter().map(String::as_str);
        let window = self.has_window.then_some([Names::RECORDS, Names::WINDOW]);
        window.into_iter().flatten().chain(lookups).chain(self.has_passages.then_some(Names::PASSAGES))
    }
}

impl<'a> Sight<'a> {
    pub(super) fn names(self) -> Vec<&'a str> {
        let mut seen = OWN.to_vec();
        match self {
            Sight::Record | Sight::Retained | Sight::Arrival(_) => {}
            Sight::Enriching(names) => seen.extend(names.all().filter(|&name| name != Names::PASSAGES)),
            Sight::Enriched(names) => seen.extend(names.all()),
            Sight::Result(names) => seen.extend(names.all().chain([RESULT])),
        }
        seen
    }

    pub(super) fn sees(self, name: &str) -> bool {
        matches!(self, Sight::Retained) || self.names().contains(&name)
    }

    /// Whether only a later step of the pipeline sees the name.
    pub(super) fn precedes(self, name: &str) -> bool {
        let (Sight::Arrival(names) | Sight::Enriching(names)) = self else { return false };
        !self.sees(name) && names.all().any(|known| known == name)
    }
}
