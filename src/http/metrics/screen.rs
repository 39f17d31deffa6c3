//! Takes out of a page the series of the topics, groups and pipelines that a user may not describe.

use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::Catalog;
use crate::http::rights::{sees_pipeline, sees_topic, topics_of};

pub fn screened(page: String, pass: &Pass, catalog: &Catalog) -> String {
    if pass.is_admin() {
        return page;
    }
    let is_seen = |(label, value): (&str, String)| match label {
        "topic" => pass.allows(Operation::Describe, Resource::Topic(&value)),
        "group" => is_whole_id(&value) && pass.allows(Operation::Describe, Resource::Group(&value)),
        "pipeline" => catalog.pipelines.get(value.as_str()).is_some_and(|it| sees_pipeline(pass, topics_of(it))),
        "index" => catalog.indexes.get(value.as_str()).is_some_and(|it| sees_topic(pass, &it.spec.topic)),
        _ => true,
    };
    page.split_inclusive('\n').filter(|line| line.starts_with('#') || labels(line).all(is_seen)).collect()
}

/// The label of a long id ends in a digest, and one label sums the groups that have none. ACLs cannot judge those.
fn is_whole_id(label: &str) -> bool {
    let is_digest = |ending: &str| ending.len() == 8 && ending.bytes().all(|byte| byte.is_ascii_hexdigit());
    !label.starts_with("fatwood.(") && !label.rsplit_once('~').is_some_and(|(_, ending)| is_digest(ending))
}

fn labels(sample: &str) -> impl Iterator<Item = (&str, String)> {
    let mut rest = sample.split_once('{').map_or("", |(_, labels)| labels);
    std::iter::from_fn(move || {
        let (label, quoted) = rest.split_once("=\"")?;
        let (mut letters, mut value) = (quoted.chars(), String::new());
        loop {
            match letters.next()? {
                '"' => break,
                '\\' => value.push(letters.next()?),
                letter => value.push(letter),
            }
        }
        rest = letters.as_str();
        Some((label.trim_start_matches(','), value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_pass_for_a_label() {
        let found = Vec::from_iter(labels(r#"lag{group="a\",topic=\"b\\",topic="c"} 1"#));
        assert_eq!(found, [("group", r#"a",topic="b\"#.to_owned()), ("topic", "c".to_owned())]);
        assert_eq!(["a~b", "a~0123abcd", "fatwood.(others)"].map(is_whole_id), [true, false, false]);
        assert_eq!(labels("up 1").count(), 0);
    }
}
