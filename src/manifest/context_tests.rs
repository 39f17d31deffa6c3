use super::tests::read;
use super::*;

const HELP: &str = r#"
[tables.users]
topic = "profiles"

[indexes.docs]
topic = "documents"
model = "embedder"
text = "{{ value.body }}"
chunk_tokens = 100

[pipelines.help]
input = "questions"
output = "answers"
model = "chat"
prompt = "{{ passages }}"
lookup.user = { table = "users", key = "key" }
lookup.stats = { feast = "http://127.0.0.1:6566/", features = ["orders:count"], entities = { id = "key" } }
retrieve = { index = "docs", query = "{{ value.question }}" }
cache = { ttl = "1h", similar = { model = "embedder" } }
"#;

fn checked(text: &str) -> Result<Manifest, String> {
    let manifest = read(text)?;
    manifest.indexes.iter().try_for_each(|(name, spec)| spec.check(name)).map_err(|error| error.to_string())?;
    manifest.pipelines.iter().try_for_each(|(name, spec)| spec.check(name)).map_err(|error| error.to_string())?;
    Ok(manifest)
}

#[test]
fn they_mean_the_same_once_sent_to_a_node_and_are_not_sent_when_absent() {
    let manifest = checked(HELP).unwrap();
    assert_eq!(serde_json::from_str::<Manifest>(&serde_json::to_string(&manifest).unwrap()).unwrap(), manifest);
    let help = &manifest.pipelines["help"];
    assert_eq!((help.retrieve.as_ref().unwrap().top, help.similar().unwrap().above), (3, 0.97));
    assert!(matches!(&help.lookup["stats"], Lookup::Feast(it) if it.url == "http://127.0.0.1:6566"));

    let plain = checked("pipelines.p = { input = 'a', output = 'b', model = 'm', cache.ttl = '1h' }").unwrap();
    let sent = serde_json::to_string(&plain).unwrap();
    for key in ["tables", "indexes", "lookup", "retrieve", "memory", "window", "similar"] {
        assert!(!sent.contains(key), "{sent}");
    }
}

#[test]
fn passages_need_no_prompt_where_something_else_can_use_them() {
    let keys = "input = 'a', output = 'b', retrieve = { index = 'docs', query = '{{ value }}' }";
    let routed = "model = 'm', routes = [{ when = 'passages', output = 'c' }]";
    for user in ["value = 'passages'", "model = 'm', reject = 'not passages'", routed] {
        checked(&format!("pipelines.p = {{ {keys}, {user} }}")).unwrap();
    }
}

#[test]
fn a_wrong_key_is_refused_by_name_without_quoting_a_password() {
    let cases = [
        ("topic = \"profiles", "topik = \"profiles", "tables.users.topik: unknown key; did you mean \"topic\"?"),
        ("= 100", "= 0", "indexes.docs.chunk_tokens: a chunk has from 8 to 32768 tokens"),
        ("= 100", "= 100\nchunk_overlap = 51", "chunk_overlap: chunks overlap by at most half, which is 50 tokens"),
        ("= 100", "= 100\nmetadata.'a b' = 'key'", "indexes.docs.metadata: \"a b\" is not a valid name"),
        ("lookup.user", "lookup.passages", "lookup.passages: templates already see \"passages\""),
        ("lookup.user", "lookup.value", "lookup.value: templates already see \"value\""),
        ("lookup.user", "lookup.range", "lookup.range: \"range\" has a meaning in Jinja"),
        ("lookup.user", "lookup.my-user", "lookup.my-user: templates use this name"),
        ("table = ", "tabel = ", "lookup.user.tabel: unknown key; did you mean \"table\"?"),
        (", key = \"key\"", "", "lookup.user: the key \"key\" is missing"),
        ("key = \"key\"", "timeout = '1s'", "lookup.user: the key \"timeout\" is for a look-up in Feast"),
        ("feast = ", "table = 'users', feast = ", "lookup.stats: a look-up is either in a table or in Feast"),
        ("//127", "//ann:hunter2@127", "lookup.stats: the address of Feast may have no user"),
        ("http://", "", "lookup.stats: feast is not an address like"),
        ("orders:count", "count", "\"count\" is not a feature view and a feature"),
        ("{ id = \"key\" }", "{}", "lookup.stats: entities needs one or more"),
        ("index = ", "top = 0, index = ", "retrieve.top: this is from 1 to 100 passages"),
        ("{{ value.question }}", "value.question", "these very words; write \"{{ value.question }}\""),
        ("{{ value.question }}", " ", "retrieve.query: a blank query finds nothing"),
        ("prompt = ", "# ", "pipelines.help.retrieve: passages reach the model only in a prompt; add one like"),
        ("{ model = ", "{ above = nan, model = ", "cache.similar.above: this is a cosine"),
        ("retrieve = ", "retrieve = 'docs' #", "expected a table, as in { index = "),
    ];
    for (right, wrong, expected) in cases {
        let message = checked(&HELP.replace(right, wrong)).unwrap_err();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{wrong}: {message}");
    }
}
