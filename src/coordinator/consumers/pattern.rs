//! Subscriptions by regular expression.

use std::collections::HashMap;

use regex::bytes::{Regex, RegexBuilder};

use crate::cluster::catalog::{Catalog, Topic};
use crate::coordinator::GroupError;
use crate::coordinator::limits::{COMPILED_PATTERN_BYTES_MAX, PATTERN_BYTES_MAX};

/// What patterns match in one catalog. A group's members mostly share one, and nothing compiled outlives this.
pub struct Matches<'a> {
    pub catalog: &'a Catalog,
    found: HashMap<String, Vec<&'a Topic>>,
}

impl<'a> Matches<'a> {
    pub fn new(catalog: &'a Catalog) -> Matches<'a> {
        Matches { catalog, found: HashMap::new() }
    }

    pub fn of(&mut self, pattern: &str) -> &[&'a Topic] {
        let topics = self.catalog.topics.values().filter(|topic| !topic.name.is_internal());
        self.found.entry(pattern.to_owned()).or_insert_with(|| match compile(pattern) {
            Ok(regex) => topics.filter(|topic| regex.is_match(topic.name.as_str().as_bytes())).collect(),
            Err(_) => Vec::new(),
        })
    }
}

/// As in Kafka, it must match the whole of a name. Transactional ids are listed by such patterns too.
pub fn compile(pattern: &str) -> Result<Regex, GroupError> {
    if pattern.len() > PATTERN_BYTES_MAX {
        return Err(GroupError::InvalidPattern(format!("it has over {PATTERN_BYTES_MAX} bytes")));
    }
    let build = |text: &str| {
        let built = RegexBuilder::new(text).unicode(false).size_limit(COMPILED_PATTERN_BYTES_MAX).build();
        built.map_err(|error| GroupError::InvalidPattern(error.to_string()))
    };
    // First alone, since `a)|(b` is well formed only inside the brackets.
    build(pattern)?;
    build(&format!("^(?:{pattern})$"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_and_a_bad_or_huge_one_is_refused() {
        let regex = compile(r"(^logs-\d+)|(?i:audit.*)").unwrap();
        let matched = ["logs-12", "logs-12x", "AUDITS", "my-audit"].map(|name| regex.is_match(name.as_bytes()));
        assert_eq!(matched, [true, false, true, false]);
        for pattern in ["[", "a)|(b", "(a{1000}){1000}", &"a".repeat(PATTERN_BYTES_MAX + 1)] {
            assert!(matches!(compile(pattern), Err(GroupError::InvalidPattern(_))), "{pattern}");
        }
    }
}
