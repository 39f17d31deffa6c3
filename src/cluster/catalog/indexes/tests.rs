use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::manifest::ModelSource;
use crate::telemetry::Event;

const DOCS: &str = "topics.documents.partitions = 4
    models.small.source = 'shop/small'
    models.large.source = 'shop/large'
    indexes.docs = { topic = 'documents', model = 'small', text = '{{ value.body }}' }";

fn plan(catalog: &Catalog, manifest: &str, revision: &str) -> Result<Vec<Change>, String> {
    let revision = |name: &Name| format!("{name}-{revision}");
    catalog.plan(&toml::from_str(manifest).unwrap(), revision).map_err(|error| error.to_string())
}

fn after(catalog: &Catalog, manifest: &str, revision: &str) -> Catalog {
    catalog.after(plan(catalog, manifest, revision).unwrap())
}

fn switched(catalog: &Catalog) -> Catalog {
    let next = catalog.indexes["docs"].next.as_ref();
    catalog.after(next.map(|next| catalog.switch_index(next.id)).unwrap_or_default())
}

/// Each generation's number, and the name and the revision of its aide's model.
fn generations(catalog: &Catalog) -> Vec<String> {
    let describe = |it: &Generation| {
        let model = &catalog.models[catalog.pipelines[&it.aide].spec.model.as_ref().unwrap()];
        format!("{} {} {}", it.number, model.name, model.revision)
    };
    catalog.generations().map(describe).collect()
}

#[test]
fn new_weights_are_built_beside_a_copy_of_the_old_which_goes_at_the_switch() {
    let first = after(&Catalog::default(), DOCS, "a");
    let vectors = first.topics["fatwood.vectors.docs.1"].settings;
    assert!(vectors.cleanup.compacts() && vectors.partitions == 1);

    // This manifest does not name the index.
    let second = after(&first, "models.small.source = 'shop/small'", "b");
    assert_eq!(generations(&second), ["1 docs.index-1 small-a", "2 small small-b"]);
    assert_eq!(second.pipelines["docs.index-1"].id, first.pipelines["docs.index-1"].id);
    assert_eq!(generations(&after(&second, DOCS, "c")), ["1 docs.index-1 small-a", "3 small small-c"]);
    let back = after(&second, DOCS, "a");
    assert_eq!((&back.topics, &back.models, &back.pipelines), (&first.topics, &first.models, &first.pipelines));

    let switch = second.switch_index(second.pipelines["docs.index-2"].id);
    let news = second.news(&switch);
    assert!(news.iter().any(|(event, _)| matches!(event, Event::IndexSwitched { generation: 2, .. })));
    assert_eq!(generations(&second.after(switch)), ["2 small small-b"]);
    assert_eq!(back.switch_index(second.pipelines["docs.index-2"].id), []);
}

#[test]
fn only_what_changes_the_vectors_rebuilds() {
    let rebuilds = |old: &str, new: &str| {
        let catalog = after(&after(&Catalog::default(), old, "a"), new, "a");
        catalog.indexes["docs"].next.is_some()
    };
    let with = |keys: &str| DOCS.replace("text =", &format!("{keys}, text ="));
    for keys in ["chunk_tokens = 64", "chunk_overlap = 0", "tenant = 'key'", "metadata.lang = 'key'"] {
        assert!(rebuilds(DOCS, &with(keys)), "{keys}");
    }
    assert!(rebuilds(DOCS, "models.small = { source = 'shop/small', precision = 'f32' }"));
    assert!(!rebuilds(DOCS, &with("nodes = ['gpu']")) && !rebuilds(DOCS, "topics.documents.partitions = 8"));

    let remote = |keys: &str| {
        let model = format!("small = {{ endpoint = 'http://127.0.0.1:1/v1', task = 'embed', {keys} }}");
        DOCS.replace("small.source = 'shop/small'", &model)
    };
    assert!(!rebuilds(&remote("concurrency = 1"), &remote("concurrency = 2")));
    let renamed = after(&after(&Catalog::default(), &remote("concurrency = 1"), "a"), &remote("name = 'v2'"), "a");
    let copy = &renamed.models["docs.index-1"].spec.source;
    assert!(matches!(copy, ModelSource::Remote(endpoint) if endpoint.name.as_deref() == Some("small")));
}

#[test]
fn the_old_generation_does_not_answer_for_tenants_or_fields_that_it_knows_otherwise() {
    let with = |keys: &str| DOCS.replace("text =", &format!("{keys}, text ="));
    let old = after(&Catalog::default(), &with("metadata = { lang = 'value.lang' }"), "a");
    let wider = after(&old, &with("metadata = { lang = 'value.lang', year = 'value.year' }"), "a");
    assert!(wider.indexes["docs"].can_answer(["lang"]) && !wider.indexes["docs"].can_answer(["lang", "year"]));
    let divided = after(&old, &with("tenant = 'value.owner'"), "a");
    assert!(!divided.indexes["docs"].can_answer([]) && switched(&divided).indexes["docs"].can_answer([]));
}

#[test]
fn nothing_else_may_write_or_remove_what_a_generation_has() {
    let catalog = after(&after(&Catalog::default(), DOCS, "a"), DOCS, "b");
    for manifest in [
        "pipelines.p = { input = 'in', output = 'fatwood.vectors.docs.1' }",
        "pipelines.p = { input = 'fatwood.vectors.docs.1', output = 'out' }",
        "pipelines.'docs.index-1' = { input = 'in', output = 'out' }",
        "topics.'fatwood.vectors.docs.1'.compact = false",
        "models.'docs.index-1'.source = 'shop/other'",
    ] {
        assert!(plan(&catalog, manifest, "b").is_err(), "{manifest}");
    }
    let parts = [(Kind::Topic, "fatwood.vectors.docs.1"), (Kind::Model, "docs.index-1"), (Kind::Model, "small")];
    for (kind, name) in parts.into_iter().chain([(Kind::Pipeline, "docs.index-2"), (Kind::Topic, "documents")]) {
        assert!(catalog.delete(kind, name).is_err(), "{kind} {name}");
    }
    let namesake = after(&catalog, "pipelines.docs = { input = 'in', output = 'out' }", "b");
    assert_eq!(namesake.after(namesake.delete(Kind::Pipeline, "docs").unwrap()).pipelines, catalog.pipelines);
}

#[test]
fn any_run_of_changes_leaves_each_generation_its_weights_and_nothing_behind() {
    for seed in 0..40 {
        let (mut random, mut catalog) = (StdRng::seed_from_u64(seed), after(&Catalog::default(), DOCS, "a"));
        for _ in 0..20 {
            let edits = [("", ""), ("= 'small'", "= 'large'"), ("body", "title"), ("= 'documents'", "= 'others'")];
            let ((old, new), revision) = (edits.choose(&mut random).unwrap(), ["a", "b"].choose(&mut random).unwrap());
            let (manifest, before) = (DOCS.replace(old, new), catalog.clone());
            catalog = after(&catalog, &manifest, revision);
            assert_eq!(plan(&catalog, &manifest, revision), Ok(vec![]), "seed {seed}");
            let revision_in = |catalog: &Catalog, it: &Generation| catalog.models[&it.model].revision.clone();
            let (was, index) = (&before.indexes["docs"].serving, &catalog.indexes["docs"]);
            assert_eq!((was.id, revision_in(&before, was)), (index.serving.id, revision_in(&catalog, &index.serving)));
            let last = index.generations().last().unwrap();
            assert_eq!((&last.spec, &last.model), (&index.spec, &index.spec.model), "seed {seed}");

            match random.random_range(0..8) {
                0..3 => catalog = switched(&catalog),
                3 => catalog = catalog.after(catalog.delete(Kind::Index, "docs").unwrap()),
                _ => {}
            }
            let own = |part: fn(&Generation) -> &Name| BTreeSet::from_iter(catalog.generations().map(part));
            let copies = catalog.models.values().filter(|it| it.owner.is_some()).map(|it| &it.name);
            assert_eq!(own(|it| &it.aide), catalog.pipelines.keys().collect());
            assert_eq!(own(|it| &it.vectors), catalog.topics.keys().filter(|it| it.is_internal()).collect());
            assert!(BTreeSet::from_iter(copies).is_subset(&own(|it| &it.model)), "seed {seed}");
            if catalog.indexes.is_empty() {
                catalog = after(&catalog, DOCS, "a");
            }
        }
    }
}
