//! Adapters and their bases, through changes to the manifest.

use super::*;

const ADAPTER: &str = "models.polite = { base = 'chat', adapter = 'shop/polite', revision = 'v2' }";

fn add_tuned(catalog: &mut Catalog, name: &str, parent: &str, digest: &str) {
    let pipeline = &catalog.pipelines["support"];
    let tuned = Model::tuned(name.parse().unwrap(), &catalog.models[parent], digest.to_owned(), pipeline.id);
    *catalog = catalog.after(catalog.add_candidate(pipeline, tuned, 1, "it is better"));
}

fn weights_of(catalog: &Catalog, name: &str) -> String {
    catalog.models[name].weights().spec.source.to_string()
}

#[test]
fn a_declared_adapter_follows_its_base_and_a_tuned_one_keeps_it() {
    let mut catalog = shop();
    assert_eq!(apply(&mut catalog, ADAPTER).unwrap(), ["+ model polite"]);
    add_tuned(&mut catalog, "support.v2", "polite", "d1");
    assert_eq!(catalog.models["support.v2"].base.as_deref(), Some(&catalog.models["chat"]));
    assert_eq!(apply(&mut catalog, &format!("{SHOP}{ADAPTER}")).unwrap(), [""; 0]);
    assert_eq!(serde_json::from_str::<Catalog>(&serde_json::to_string(&catalog).unwrap()).unwrap(), catalog);

    let printed = apply(&mut catalog, "models.chat.source = 'shop/chat-2'").unwrap();
    assert!(printed[1].starts_with("~ model polite\n    weights: "), "{printed:?}");
    assert_eq!([weights_of(&catalog, "polite"), weights_of(&catalog, "support.v2")], ["shop/chat-2", "shop/chat"]);
}

#[test]
fn a_base_must_be_a_declared_model_with_weights_of_its_own() {
    let mut catalog = shop();
    apply(&mut catalog, &format!("{ADAPTER}\nmodels.far.endpoint = 'http://127.0.0.1:1/v1'")).unwrap();
    add_tuned(&mut catalog, "support.v2", "chat", "d1");
    let cases = [
        ("models.a = { base = 'chta', adapter = './a' }", r#"models.a.base: no model "chta"; did you mean "chat"?"#),
        ("models.a = { base = 'far', adapter = './a' }", r#"models.a.base: "far" is on a server"#),
        ("models.a = { base = 'polite', adapter = './a' }", r#"models.a.base: "polite" is an adapter itself"#),
        ("models.a = { base = 'a', adapter = './a' }", r#"models.a.base: "a" is an adapter itself"#),
        ("models.a = { base = 'support.v2', adapter = './a' }", "is an adapter itself"),
        ("models.chat.endpoint = 'http://127.0.0.1:1/v1'", r#"models.polite.base: "chat" is on a server"#),
        ("models.a = { base = 'chat', adapter = '(tuned)' }", "models.a.adapter: only tuning makes such a model"),
        ("models.'support.v2'.source = 'shop/chat'", "that is the name of a pipeline's version"),
    ];
    for (manifest, words) in cases {
        let refusal = apply(&mut catalog, manifest).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    let refusal = catalog.delete(Kind::Model, "chat").unwrap_err().to_string();
    assert_eq!(refusal, r#"model "chat" is the base of "polite"; delete that model first"#);
}

#[test]
fn keys_that_do_not_go_with_an_adapter_are_refused() {
    let cases = [
        ("base = 'chat'", r#"the key "adapter" is missing"#),
        ("adapter = './a'", r#"the key "base" is missing"#),
        ("source = './m', adapter = './a'", "a base in place of a source"),
        ("base = 'chat', adapter = './a', precision = 'f32'", "an adapter has its base's"),
        ("base = 'chat', adapter = './a', revision = 'main'", r#"adapter "./a" is a folder"#),
        ("base = 'chat', adapter = './a', concurrency = 2", "for a model with an endpoint"),
        ("base = 'chat', adapter = 'a/b/c'", r#"adapter "a/b/c" is neither a hub id"#),
        ("source = '(tuned)'", "is neither a hub id"),
    ];
    for (keys, words) in cases {
        let refusal = toml::from_str::<Manifest>(&format!("models.a = {{ {keys} }}")).unwrap_err().to_string();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_tuned_model_stays_while_a_lineage_or_a_pipeline_names_it() {
    let mut catalog = shop();
    add_tuned(&mut catalog, "support.v2", "chat", "d1");
    add_tuned(&mut catalog, "support.v3", "chat", "d2");
    apply(&mut catalog, "pipelines.audit = { input = 'answers', output = 'audited', model = 'support.v2' }").unwrap();
    assert_eq!(catalog.remove_unnamed_models(), []);

    let mut delete = |pipeline| {
        catalog = catalog.after(catalog.delete(Kind::Pipeline, pipeline).unwrap());
        catalog = catalog.after(catalog.remove_unnamed_models());
        let models = Vec::from_iter(catalog.models.keys().map(Name::as_str)).join(" ");
        (models, Vec::from_iter(catalog.tuned_digests()).join(" "))
    };
    assert_eq!(delete("support"), ("chat support.v2".to_owned(), "d1".to_owned()));
    assert_eq!(delete("audit"), ("chat".to_owned(), String::new()));
}
