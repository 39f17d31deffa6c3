use super::*;
use crate::manifest::Cleanup;

const HELP: &str = r#"
models = { chat.source = "shop/chat", embedder.source = "shop/embedder", ranker.source = "shop/ranker" }
tables.users.topic = "profiles"
indexes.docs = { topic = "documents", model = "embedder", text = "{{ value.body }}", metadata.lang = "value.lang" }

[pipelines.help]
input = "questions"
output = "answers"
model = "chat"
prompt = "{{ passages }}"
lookup.user = { table = "users", key = "key" }
retrieve = { index = "docs", query = "{{ value.question }}", rerank = "ranker", filter.lang = "value.lang" }
"#;

fn help() -> Catalog {
    let mut catalog = Catalog::default();
    apply(&mut catalog, HELP).unwrap();
    catalog
}

#[test]
fn tables_and_indexes_survive_being_stored_and_an_edit_says_what_it_costs() {
    let mut catalog: Catalog = serde_json::from_str(&serde_json::to_string(&help()).unwrap()).unwrap();
    assert_eq!(apply(&mut catalog, HELP), Ok(vec![]));
    let without_lookup = HELP.replace("lookup.user", "# lookup.user");
    let dropped = r#"~ pipeline help
    lookup: {"user":{"table":"users","key":"key"}} -> unset"#;
    assert_eq!(apply(&mut catalog, &without_lookup), Ok(vec![dropped.to_owned()]));

    let printed = apply(&mut catalog, &without_lookup.replace("value.body", "value.title")).unwrap().join("\n");
    assert!(printed.contains("rebuild: generation 2 embeds every document again, while 1 serves"), "{printed}");
    let printed = apply(&mut catalog, &without_lookup).unwrap();
    assert!(printed.contains(&"- topic fatwood.vectors.docs.2".to_owned()), "{printed:?}");
    assert_eq!(catalog.generations().count(), 1);
}

#[test]
fn a_new_topic_of_rows_is_compacted_unless_that_would_lose_what_was_asked_for() {
    let keeping = |first: &str, second: &str| {
        let mut catalog = Catalog::default();
        apply(&mut catalog, first).unwrap();
        apply(&mut catalog, &format!("tables.t.topic = 'rows'\nmodels.m.source = 'a/b'\n{second}")).unwrap();
        let TopicSettings { cleanup, retention, .. } = catalog.topics["rows"].settings;
        (cleanup, String::from(retention))
    };
    let writer = |more: &str| format!("pipelines.p = {{ input = 'a', model = 'm', {more} }}");
    let cases = [
        ("", String::new(), Cleanup::Compact, "forever"),
        ("", writer("output = 'rows'"), Cleanup::Compact, "forever"),
        ("", writer("output = 'rows', memory = { turns = 2, ttl = '1h' }"), Cleanup::Delete, "forever"),
        ("", writer("output = 'b', dead_letter = 'rows'"), Cleanup::Delete, "forever"),
        ("", "topics.rows.compact = false".to_owned(), Cleanup::Delete, "forever"),
        ("", "topics.rows.retention = '1h'".to_owned(), Cleanup::Delete, "1h"),
        ("topics.rows = {}", String::new(), Cleanup::Delete, "forever"),
        ("topics.rows.retention = '1h'", String::new(), Cleanup::Delete, "1h"),
    ];
    for (first, second, cleanup, retention) in cases {
        assert_eq!(keeping(first, &second), (cleanup, retention.to_owned()), "{first}, then {second}");
    }
    assert_eq!(help().topics["documents"].settings.cleanup, Cleanup::Compact);
}

#[test]
fn what_a_pipeline_cannot_draw_on_is_refused_by_key() {
    let cases = [
        (r#"table = "users""#, r#"table = "user""#, r#"lookup.user.table: no table "user"; did you mean "users"?"#),
        (r#"index = "docs""#, r#"index = "doc""#, r#"retrieve.index: no index "doc"; did you mean "docs"?"#),
        (r#"rerank = "ranker""#, r#"rerank = "rank""#, r#"retrieve.rerank: no model "rank"; did you mean "ranker"?"#),
        (
            "filter.lang",
            "filter.long",
            r#"filter.long: index "docs" has no metadata field "long"; did you mean "lang""#,
        ),
        ("filter.lang", "filter.region", r#"has no metadata field "region"; it has lang"#),
        ("metadata.lang", "tenant", r#"pipelines.help.retrieve: index "docs" is searched for one tenant at a time"#),
        ("lookup.user", "cache = { ttl = '1h', similar.model = 'x' } #", r#"cache.similar.model: no model "x""#),
        (r#""profiles""#, r#""fatwood.events""#, "tables.users.topic: the topic name \"fatwood.events\" is reserved"),
        ("tables.users", "topics.'fatwood.vectors.docs.1' = {}\ntables.users", "is reserved"),
    ];
    for (right, wrong, expected) in cases {
        let message = apply(&mut help(), &HELP.replace(right, wrong)).unwrap_err();
        assert!(message.contains(expected), "{wrong}: {message}");
    }
    let alone = "indexes.docs = { topic = 'documents', model = 'embedder', text = 'x', tenant = 'key' }";
    assert!(apply(&mut help(), alone).unwrap_err().starts_with("pipelines.help.retrieve: "));
}

#[test]
fn each_part_can_be_deleted_only_after_what_uses_it() {
    let mut catalog = help();
    let refusals = [
        (Kind::Topic, "profiles", r#"is used by table "users"; delete that table first"#),
        (Kind::Topic, "documents", r#"is used by index "docs"; delete that index first"#),
        (Kind::Model, "embedder", r#"is used by index "docs""#),
        (Kind::Model, "ranker", r#"is used by pipeline "help""#),
        (Kind::Table, "users", r#"is used by pipeline "help""#),
        (Kind::Index, "docs", r#"is used by pipeline "help""#),
        (Kind::Pipeline, "docs.index-1", r#"works for the index "docs""#),
    ];
    for (kind, name, expected) in refusals {
        let message = catalog.delete(kind, name).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    // A pipeline with an index's name does not take that index's aide with it.
    apply(&mut catalog, "pipelines.docs = { input = 'a', output = 'b' }").unwrap();
    assert_eq!(catalog.delete(Kind::Pipeline, "docs").unwrap().len(), 1);
    let order = [(Kind::Pipeline, "help"), (Kind::Table, "users"), (Kind::Index, "docs"), (Kind::Model, "embedder")];
    for (kind, name) in order.into_iter().chain(["profiles", "documents"].map(|name| (Kind::Topic, name))) {
        catalog = catalog.after(catalog.delete(kind, name).unwrap());
    }
    assert!(catalog.tables.is_empty() && catalog.indexes.is_empty());
    assert!(catalog.topics.keys().all(|name| !name.is_internal()));
}
