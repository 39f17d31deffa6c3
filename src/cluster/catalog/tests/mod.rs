mod adapters;
mod aides;
mod context;
mod placement;
mod redrive;

use super::*;
use crate::manifest::{Manifest, Retention};

const SHOP: &str = r#"
topics.requests.partitions = 4
models.chat.source = "shop/chat"
pipelines.support = { input = "requests", output = "answers", model = "chat", start = "latest" }
pipelines.audit = { input = "answers", output = "audited", model = "chat" }
"#;

fn apply(catalog: &mut Catalog, manifest: &str) -> Result<Vec<String>, String> {
    let manifest: Manifest = toml::from_str(manifest).unwrap();
    let changes = catalog.plan(&manifest, |_| "abc".to_owned()).map_err(|error| error.to_string())?;
    let printed = catalog.summarise(&changes).iter().map(Summary::to_string).collect();
    changes.into_iter().for_each(|change| catalog.apply(change));
    Ok(printed)
}

fn shop() -> Catalog {
    let mut catalog = Catalog::default();
    apply(&mut catalog, SHOP).unwrap();
    catalog
}

#[test]
fn a_chain_of_pipelines_gets_its_topics_partitioned_alike_and_kept_forever() {
    let catalog = shop();
    assert_eq!(catalog.topics["requests"].settings.retention, TopicSettings::default().retention);
    for name in ["answers", "audited", "support.dlq", "audit.dlq"] {
        let settings = catalog.topics[name].settings;
        assert_eq!((settings.partitions, settings.retention), (4, Retention::Forever), "{name}");
    }
    assert_eq!(catalog.topics["support.dlq"].settings.max_batch_bytes, TopicSettings::BATCH_BYTES_MAX);
}

#[test]
fn an_unchanged_manifest_changes_nothing_and_an_edit_says_what_differs() {
    let mut catalog = shop();
    let id = catalog.pipelines["audit"].id;
    assert_eq!(apply(&mut catalog, SHOP), Ok(vec![]));
    let edited = SHOP.replace("output = \"audited\"", "output = \"audited\", max_tokens = 9");
    assert_eq!(apply(&mut catalog, &edited), Ok(vec!["~ pipeline audit\n    max_tokens: unset -> 9".to_owned()]));
    assert_eq!(catalog.pipelines["audit"].id, id);
}

#[test]
fn growing_an_input_grows_its_outputs_and_skips_nothing_in_the_new_partitions() {
    let mut catalog = shop();
    apply(&mut catalog, "topics.requests.partitions = 6").unwrap();
    assert!(catalog.topics.values().all(|topic| topic.settings.partitions == 6));
    let start = |index| catalog.pipelines["support"].start_of(catalog.topics["requests"].partition(index).unwrap());
    assert_eq!((start(3), start(4)), (Start::Latest, Start::Earliest));
}

#[test]
fn a_client_grows_an_input_as_a_manifest_does_but_not_an_output_alone() {
    let before = shop();
    let mut by_manifest = before.clone();
    apply(&mut by_manifest, "topics.requests.partitions = 6").unwrap();
    assert_eq!(before.after(before.grow_topic(&before.topics["requests"], 6).unwrap()), by_manifest);
    assert_eq!(apply(&mut by_manifest, SHOP), Ok(vec![]), "a manifest's count is a minimum");
    let refusal = before.grow_topic(&before.topics["answers"], 6).unwrap_err().to_string();
    assert!(refusal.contains("must divide the 4 of \"requests\""), "{refusal}");
}

#[test]
fn the_defaults_of_a_sink_are_what_its_pipeline_gave_it() {
    let catalog = shop();
    catalog.topics.values().for_each(|topic| assert_eq!(catalog.default_settings(topic), topic.settings));
}

#[test]
fn an_output_shared_by_two_inputs_divides_both() {
    let mut catalog = Catalog::default();
    let more = "topics.mail.partitions = 6\npipelines.mail = { input = 'mail', output = 'answers', model = 'chat' }";
    apply(&mut catalog, &format!("{SHOP}{more}")).unwrap();
    assert_eq!(catalog.topics["answers"].settings.partitions, 2);
}

#[test]
fn a_former_output_cannot_be_deleted_until_the_runners_have_fenced_it() {
    let mut catalog = shop();
    apply(&mut catalog, &SHOP.replace("audited", "reviewed")).unwrap();
    assert!(matches!(catalog.delete_topic("audited"), Err(CatalogError::InUse { .. })));
    let released = catalog.release_former_sinks(&catalog.pipelines["audit"]);
    released.into_iter().for_each(|change| catalog.apply(change));
    assert_eq!(catalog.delete_topic("audited"), Ok(vec![Change::Remove(Kind::Topic, "audited".parse().unwrap())]));
}

#[test]
fn a_pipeline_given_another_input_starts_clean() {
    let mut catalog = shop();
    let id = catalog.pipelines["audit"].id;
    apply(&mut catalog, &SHOP.replace("input = \"answers\"", "input = \"requests\"")).unwrap();
    assert_ne!(catalog.pipelines["audit"].id, id);
}

#[test]
fn a_manifest_that_cannot_work_is_refused_by_key() {
    let pipeline = |keys: &str| format!("pipelines.more = {{ {keys} }}");
    let cases = [
        (
            pipeline("input='a', output='b', model='chta'"),
            r#"pipelines.more.model: no model "chta"; did you mean "chat"?"#,
        ),
        (pipeline("input='a', output='a', model='chat'"), "pipelines: records would go round in a circle among: more"),
        (pipeline("input='audit.dlq', output='requests', model='chat'"), "in a circle among: audit, more, support"),
        (pipeline("input='a', output='answers', model='chat'"), "has 4 partitions, which must divide the 1 of \"a\""),
        (pipeline("input='a', output='fatwood.events', model='chat'"), "is reserved for Fatwood's own use"),
        ("topics.new.partitions = 0".to_owned(), "topics.new: a topic has 1 to 4096 partitions, not 0"),
        ("topics.requests.partitions = 4000".to_owned(), "20000 partitions in all"),
        ("topics.'audit.dlq'.max_batch_bytes = 100".to_owned(), "dead letters must fit any record"),
        ("topics.new.segment_bytes = 100".to_owned(), "topics.new: segment_bytes is 1KiB or more"),
        ("topics.new = { compaction_lag_min = '2h', compaction_lag_max = '1h' }".to_owned(), "min is more than"),
    ];
    for (manifest, expected) in cases {
        let message = apply(&mut shop(), &manifest).unwrap_err();
        assert!(message.contains(expected), "{manifest}: {message}");
    }
}

#[test]
fn what_a_pipeline_uses_cannot_be_deleted() {
    let refusal = |kind, name| shop().delete(kind, name).unwrap_err().to_string();
    assert_eq!(refusal(Kind::Model, "chat"), r#"model "chat" is used by pipeline "audit"; delete that pipeline first"#);
    assert!(refusal(Kind::Topic, "support.dlq").contains("is used by pipeline \"support\""));
    assert_eq!(refusal(Kind::Pipeline, "suport"), r#"no pipeline "suport"; did you mean "support"?"#);
}
