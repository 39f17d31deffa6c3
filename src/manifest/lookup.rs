//! The key of a pipeline that gives its templates a row of a table, or features from Feast.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ureq::http::Uri;

use super::{Name, Period, is_url};

const FEATURES_MAX: usize = 256;
const TIMEOUT_DEFAULT: Period = Period(Duration::from_secs(2));
const TIMEOUT_MAX: Duration = Duration::from_secs(60);

/// What Fatwood gives templates and expressions, in one place or another.
const FATWOODS_NAMES: &[&str] = &["value", "key", "headers", "timestamp", "result", "passages", "records", "window"];
/// Jinja's constants, operators, functions and special variables.
#[rustfmt::skip]
const JINJAS_NAMES: &[&str] = &[
    "true", "false", "none", "True", "False", "None", "and", "or", "not", "in", "is", "if", "else", "range", "dict",
    "namespace", "debug", "loop", "self", "super", "caller",
];

/// `lookup.NAME`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Written")]
pub enum Lookup {
    Table(TableLookup),
    Feast(FeastLookup),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TableLookup {
    pub table: Name,
    /// An expression.
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FeastLookup {
    /// Of a feature server, with no slash at its end.
    #[serde(rename = "feast")]
    pub url: String,
    /// Each as `view:feature`.
    pub features: Vec<String>,
    /// Feast's join keys, each with its expression.
    pub entities: BTreeMap<String, String>,
    pub timeout: Period,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, as in { table = \"users\", key = \"value.user_id\" }")]
struct Written {
    table: Option<Name>,
    key: Option<String>,
    feast: Option<String>,
    features: Option<Vec<String>>,
    entities: Option<BTreeMap<String, String>>,
    timeout: Option<Period>,
}

impl Lookup {
    pub fn table(&self) -> Option<&Name> {
        if let Lookup::Table(lookup) = self { Some(&lookup.table) } else { None }
    }

    /// Why templates could not see a look-up under this name.
    pub(super) fn name_fault(name: &str) -> Option<String> {
        let is_word = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word {
            Some("templates use this name, so it takes letters, digits and '_', and no digit first".to_owned())
        } else if FATWOODS_NAMES.contains(&name) {
            Some(format!("templates already see {name:?}; give the look-up another name"))
        } else if JINJAS_NAMES.contains(&name) {
            Some(format!("{name:?} has a meaning in Jinja; give the look-up another name"))
        } else {
            None
        }
    }
}

impl TryFrom<Written> for Lookup {
    type Error = String;

    fn try_from(Written { table, key, feast, features, entities, timeout }: Written) -> Result<Lookup, String> {
        let missing = |key: &str, example: &str| format!("the key {key:?} is missing, as in {key} = {example}");
        match (table, feast) {
            (Some(table), None) => {
                let feasts = [
                    ("features", features.is_some()),
                    ("entities", entities.is_some()),
                    ("timeout", timeout.is_some()),
                ];
                if let Some((key, _)) = feasts.into_iter().find(|(_, is_given)| *is_given) {
                    return Err(format!("the key {key:?} is for a look-up in Feast"));
                }
                Ok(Lookup::Table(TableLookup { table, key: key.ok_or_else(|| missing("key", "\"value.user_id\""))? }))
            }
            (None, Some(_)) if key.is_some() => {
                Err("the key \"key\" is for a look-up in a table; one in Feast has entities".to_owned())
            }
            (None, Some(url)) => {
                let lookup = FeastLookup {
                    url: url.trim_end_matches('/').to_owned(),
                    features: features.ok_or_else(|| missing("features", "[\"orders:count\"]"))?,
                    entities: entities.ok_or_else(|| missing("entities", "{ user_id = \"value.user_id\" }"))?,
                    timeout: timeout.unwrap_or(TIMEOUT_DEFAULT),
                };
                lookup.fault().map_or(Ok(Lookup::Feast(lookup)), Err)
            }
            (None, None) => Err("the key \"table\" is missing, or \"feast\" for a feature server".to_owned()),
            (Some(_), Some(_)) => Err("a look-up is either in a table or in Feast".to_owned()),
        }
    }
}

impl FeastLookup {
    /// The address is not quoted, in case a password has been written there.
    fn fault(&self) -> Option<String> {
        let has_host = |uri: Uri| uri.host().is_some_and(|host| !host.is_empty());
        let is_reference = |it: &str| it.split_once(':').is_some_and(|(view, it)| !view.is_empty() && !it.is_empty());
        let problem = if self.url.contains(['@', '?', '#']) {
            "the address of Feast may have no user, password or query"
        } else if !is_url(&self.url) || !self.url.parse().is_ok_and(has_host) {
            "feast is not an address like \"http://127.0.0.1:6566\""
        } else if self.url.ends_with("/get-online-features") {
            "feast is the address that comes before /get-online-features"
        } else if self.entities.is_empty() {
            "entities needs one or more, as in { user_id = \"value.user_id\" }"
        } else if self.timeout.0 > TIMEOUT_MAX {
            "the timeout may be a minute at most"
        } else if !(1..=FEATURES_MAX).contains(&self.features.len()) {
            return Some(format!("a look-up has from 1 to {FEATURES_MAX} features"));
        } else {
            let odd = self.features.iter().find(|feature| !is_reference(feature))?;
            return Some(format!("{odd:?} is not a feature view and a feature, as in \"orders:count\""));
        };
        Some(problem.to_owned())
    }
}
