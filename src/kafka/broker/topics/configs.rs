//! A topic's settings as Kafka sees them: defaults, and the configs that were stated over them.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::table::{CONFIGS, Config, Kind, Meaning, items};
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::{ConfigEdit, ConfigSynonym, DescribedConfig, NewTopicConfig};
use crate::kafka::wire::ErrorCode;
use crate::manifest::{Suggestion, TopicSettings};

/// Where Kafka says that a value comes from.
const SOURCE_TOPIC: i8 = 1;
pub const SOURCE_DEFAULT: i8 = 5;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const VALUE_BYTES_MAX: usize = 256;

pub struct Configs {
    defaults: TopicSettings,
    stated: BTreeMap<&'static str, String>,
}

impl Configs {
    pub fn new(defaults: TopicSettings) -> Configs {
        Configs { defaults, stated: BTreeMap::new() }
    }

    /// A setting that differs from its default counts as stated, whether a client or a manifest gave it.
    pub fn of(settings: &TopicSettings, defaults: TopicSettings) -> Configs {
        let stated = |config: &Config| {
            // A manifest may have changed the setting since it was written.
            let still_holds = |text: &&str| {
                let mut rewritten = *settings;
                let Meaning::Setting { write, .. } = config.meaning else { return true };
                write(&mut rewritten, text).is_ok() && rewritten == *settings
            };
            let written = settings.inert.get(config.name).filter(still_holds).map(str::to_owned);
            let differing = || Some(config.value_in(settings)).filter(|value| *value != config.value_in(&defaults));
            Some((config.name, written.or_else(differing)?))
        };
        Configs { stated: CONFIGS.iter().filter_map(stated).collect(), defaults }
    }

    pub fn set_all(&mut self, configs: &[NewTopicConfig]) -> Result<(), Refusal> {
        configs.iter().try_for_each(|config| self.change(&config.name, SET, config.value.as_deref()))
    }

    pub fn edit(&mut self, edits: &[ConfigEdit]) -> Result<(), Refusal> {
        edits.iter().try_for_each(|edit| self.change(&edit.name, edit.operation, edit.value.as_deref()))
    }

    fn change(&mut self, name: &str, operation: i8, value: Option<&str>) -> Result<(), Refusal> {
        let config = CONFIGS.iter().find(|config| config.name == name).ok_or_else(|| {
            let suggestion = Suggestion::among(name, CONFIGS.iter().map(|config| config.name));
            invalid(name, format!("no such topic config{suggestion}"))
        })?;
        let given = || bounded(name, value.ok_or_else(|| invalid(name, "the value is null"))?.trim());
        let value = match operation {
            SET => given()?.to_owned(),
            DELETE => {
                self.stated.remove(name);
                return Ok(());
            }
            APPEND | SUBTRACT if config.kind != Kind::List => return Err(invalid(name, "it is not a list")),
            APPEND | SUBTRACT => {
                let (old, given) = (self.value(config), given()?);
                let mut list = Vec::from_iter(items(&old));
                for item in items(given) {
                    if operation == SUBTRACT {
                        list.retain(|&held| held != item);
                    } else if !list.contains(&item) {
                        list.push(item);
                    }
                }
                bounded(name, &list.join(","))?.to_owned()
            }
            other => return Err(Refusal::new(ErrorCode::INVALID_REQUEST, format!("{name}: no operation {other}"))),
        };
        self.stated.insert(config.name, value);
        Ok(())
    }

    /// Checks the stated values, and gives the settings from which [`Configs::of`] reads them back.
    pub fn settings(&self) -> Result<TopicSettings, Refusal> {
        let mut settings = self.defaults;
        let stated = || CONFIGS.iter().filter_map(|config| Some((config, self.stated.get(config.name)?)));
        for (config, text) in stated() {
            let refuse = |problem: String| invalid(config.name, problem);
            match config.meaning {
                Meaning::Setting { write, .. } => write(&mut settings, text).map_err(refuse)?,
                Meaning::Inert { default, check } => {
                    check(&settings, text).map_err(refuse)?;
                    if text != default {
                        settings.inert.set(config.name, text).map_err(|error| invalid(config.name, error))?;
                    }
                }
            }
        }
        // Tools such as Terraform compare what they stated with what is said to be stated, letter by letter. So the
        // room that is left keeps a default that was stated, and a value that would read back spelt otherwise.
        for (config, text) in stated() {
            if *text != config.value_in(&settings) || *text == config.value_in(&self.defaults) {
                _ = settings.inert.set(config.name, text);
            }
        }
        if !settings.has_ordered_lags() {
            return Err(invalid("min.compaction.lag.ms", "it is more than max.compaction.lag.ms"));
        }
        Ok(settings)
    }

    pub fn describe(&self) -> impl Iterator<Item = DescribedConfig> {
        CONFIGS.iter().map(|config| {
            let (default_name, documentation) = match config.meaning {
                Meaning::Setting { broker_name, .. } => (broker_name, None),
                Meaning::Inert { .. } => (config.name, Some("Has no effect in Fatwood.".to_owned())),
            };
            let synonym = |name: &str, value, source| ConfigSynonym { name: name.into(), value: Some(value), source };
            let stated = self.stated.get(config.name).map(|text| synonym(config.name, text.clone(), SOURCE_TOPIC));
            let default = synonym(default_name, config.value_in(&self.defaults), SOURCE_DEFAULT);
            let synonyms = Vec::from_iter(stated.into_iter().chain([default]));
            DescribedConfig {
                name: config.name.to_owned(),
                value: synonyms[0].value.clone(),
                source: synonyms[0].source,
                synonyms,
                value_type: config.kind as i8,
                documentation,
                ..Default::default()
            }
        })
    }

    fn value(&self, config: &Config) -> String {
        self.stated.get(config.name).cloned().unwrap_or_else(|| config.value_in(&self.defaults))
    }
}

fn bounded<'a>(name: &str, value: &'a str) -> Result<&'a str, Refusal> {
    match value.len() {
        ..=VALUE_BYTES_MAX => Ok(value),
        length => Err(invalid(name, format!("the value has {length} bytes, and the limit is {VALUE_BYTES_MAX}"))),
    }
}

fn invalid(name: &str, problem: impl Display) -> Refusal {
    Refusal::new(ErrorCode::INVALID_CONFIG, format!("{name}: {problem}"))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::manifest::Retention;

    fn stored(configs: &Configs) -> Result<Configs, Refusal> {
        let json = serde_json::to_string(&configs.settings()?).unwrap();
        Ok(Configs::of(&serde_json::from_str(&json).unwrap(), configs.defaults))
    }

    #[test]
    fn whatever_is_accepted_reads_back_as_it_was_stated() {
        let numbers = ["-1", "0", "1", "2", "0.50", "4096", "604800000", "9223372036854775806", "9223372036854775807"];
        let words = ["", "delete", "compact", "delete, compact", "TRUE", "false", "lz4", "CreateTime"];
        let value = select([&numbers[..], &words].concat());
        let edits = vec((0..CONFIGS.len(), select(vec![SET, SET, SET, DELETE, APPEND, SUBTRACT]), value), 0..16);
        let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
        let accepted = std::cell::Cell::new(0);
        proptest!(config, |(edits in edits)| {
            let mut settings = TopicSettings::default();
            for (index, operation, value) in edits {
                let mut configs = Configs::of(&settings, TopicSettings::default());
                match configs.change(CONFIGS[index].name, operation, Some(value)).and_then(|()| configs.settings()) {
                    Ok(changed) => {
                        assert_eq!(stored(&configs).unwrap().stated, configs.stated);
                        settings = changed;
                        accepted.set(accepted.get() + 1);
                    }
                    Err(refusal) => assert!(refusal.message.contains(CONFIGS[index].name), "{refusal:?}"),
                }
            }
        });
        assert!(accepted.get() > 300, "only {} edits were accepted", accepted.get());
    }

    #[test]
    fn a_description_can_be_sent_back_whole() {
        let mut configs = Configs::new(TopicSettings::default());
        let values = |configs: &Configs| {
            Vec::from_iter(configs.describe().map(|DescribedConfig { name, value, .. }| NewTopicConfig { name, value }))
        };
        let described = values(&configs);
        configs.set_all(&described).unwrap();
        assert_eq!(values(&stored(&configs).unwrap()), described);
    }

    #[test]
    fn a_later_manifest_wins_over_what_was_stated() {
        let mut configs = Configs::new(TopicSettings::default());
        configs.change("retention.ms", SET, Some("604800000")).unwrap();
        let settings = TopicSettings { retention: Retention::Forever, ..configs.settings().unwrap() };
        assert_eq!(Configs::of(&settings, configs.defaults).stated, [("retention.ms", "-1".to_owned())].into());
    }

    #[test]
    fn the_manual_has_every_config() {
        let manual = include_str!("../../../../docs/topics.md");
        CONFIGS.iter().for_each(|Config { name, .. }| assert!(manual.contains(&format!("`{name}`")), "{name}"));
    }
}
