use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const SHOP: &str = r#"[topics.requests]
partitions = 4
retention = "7d"
retention_bytes = "1GiB"

[models.chat]
source = "./weights"

[pipelines.support]
input = "requests"
output = "answers"
model = "chat"
prompt = """Question:
{{ value.question }}"""
temperature = 1
stop = "END"
"#;

/// Reads `bytes` as `shop.toml`, and takes the temporary folder out of paths and messages.
pub(super) fn read(bytes: impl AsRef<[u8]>) -> Result<Manifest, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.toml");
    std::fs::write(&path, bytes).unwrap();
    let prefix = format!("{}/", folder.path().display());
    let mut manifest = Manifest::read(&path).map_err(|error| error.to_string().replace(&prefix, ""))?;
    for model in manifest.models.values_mut() {
        if let ModelSource::Folder(found) = &mut model.source {
            *found = Path::new("/manifests").join(found.strip_prefix(folder.path()).unwrap_or(found));
        }
    }
    Ok(manifest)
}

#[test]
fn a_manifest_is_read_with_its_units_and_defaults() {
    let manifest = read(SHOP).unwrap();
    let requests = TopicSettings::default().with(&manifest.topics["requests"]);
    assert_eq!(requests.partitions, 4);
    assert_eq!(requests.retention, Retention::For(Duration::from_secs(604_800)));
    assert_eq!(requests.retention_bytes, Some(1 << 30));
    assert_eq!(manifest.models["chat"].source, ModelSource::Folder("/manifests/weights".into()));
    let (name, support) = manifest.pipelines.first_key_value().unwrap();
    assert_eq!(support.dead_letter_topic(name).unwrap().as_str(), "support.dlq");
    assert_eq!((support.format, support.start, support.temperature), (Format::Json, Start::Earliest, Some(1.0)));
}

#[test]
fn a_schema_file_is_inlined_in_its_order_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let (path, file) = (folder.path().join("shop.toml"), folder.path().join("answer.json"));
    std::fs::write(&path, format!("{SHOP}output_schema = './answer.json'")).unwrap();
    let with = |contents: &str| {
        std::fs::write(&file, contents).unwrap();
        Manifest::read(&path).map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
    };
    let plain = with(r#"{"properties": {"b": {"const": null}, "a": true}}"#).unwrap();
    let sent = serde_json::to_string(&plain).unwrap();
    assert!(sent.contains(r#""output_schema":{"properties":{"b":{"const":null},"a":true}}"#), "{sent}");
    assert_eq!(serde_json::from_str::<Manifest>(&sent).unwrap(), plain);
    assert_eq!(with("\u{feff}{\r\n\t\"properties\": {\"b\": {\"const\": null},\r\n\"a\": true}}\r\n").unwrap(), plain);
    assert_ne!(with(r#"{"properties": {"a": true, "b": {"const": null}}}"#).unwrap(), plain);

    let key = "pipelines.support.output_schema";
    assert_eq!(
        with("{\n\"a\": 1,}").unwrap_err(),
        format!("{key}: answer.json is not JSON: trailing comma at line 2 column 8")
    );
    assert_eq!(with("[]").unwrap_err(), format!("{key}: answer.json: a schema must be a JSON object"));
    assert!(
        read(format!("{SHOP}output_schema = './a.json'"))
            .unwrap_err()
            .starts_with(&format!("{key}: cannot read a.json"))
    );
    assert!(read(format!("{SHOP}output_schema = 7")).unwrap_err().contains("expected the path of a JSON Schema file"));
}

#[test]
fn a_manifest_survives_the_trip_to_a_node_as_json() {
    let manifest = read(SHOP).unwrap();
    assert_eq!(serde_json::from_str::<Manifest>(&serde_json::to_string(&manifest).unwrap()).unwrap(), manifest);
}

#[test]
fn a_manifest_saved_on_windows_is_the_same_manifest() {
    assert_eq!(read(format!("\u{feff}\r\n{}\r\n", SHOP.replace('\n', "\r\n"))), Ok(read(SHOP).unwrap()));
    let utf16: Vec<u8> = format!("\u{feff}{SHOP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16).unwrap_err(), "cannot read shop.toml: stream did not contain valid UTF-8");
}

#[test]
fn each_mistake_is_named_with_its_line_and_key() {
    let cases = [
        ("model =", "modle =", r#"shop.toml:12: pipelines.support.modle: unknown key; did you mean "model"?"#),
        ("[models.", "[model.", r#"shop.toml:6: model: unknown key; did you mean "models"?"#),
        ("output = \"answers\"", "", r#"shop.toml:9: pipelines.support: the key "output" is missing"#),
        ("temperature = 1", "format = \"xml\"", r#"format: unknown value "xml"; expected one of json, text, avro"#),
        ("partitions = 4", "colour = true", "shop.toml:2: topics.requests.colour: unknown key; expected one of"),
        ("partitions = 4", "dirty_ratio_min = 2", "shop.toml:2: topics.requests.dirty_ratio_min: 2 is not from 0 to 1"),
        ("\"7d\"", "\"7\"", r#"shop.toml:3: topics.requests.retention: "7" is not a duration"#),
        ("\"1GiB\"", "\"lots\"", r#"shop.toml:4: topics.requests.retention_bytes: "lots" is not a size"#),
        ("\"answers\"", "\"my answers\"", r#"pipelines.support.output: "my answers" is not a valid name"#),
        ("./weights", "a/../../b", r#"models.chat: source "a/../../b" is neither a hub id"#),
        ("./weights", "./chat.gguf", "is a GGUF file, which is not supported"),
        ("= 4", "= -4", "partitions: invalid value: integer `-4`, expected a whole number from 0 to 4294967295"),
        ("topics.requests", "topics.support.dlq", "; a name with a dot needs quotes"),
        ("stop =", "stop\u{a0}=", "(the line has a no-break space)"),
        ("\"END\"", "END", "shop.toml:16: not TOML"),
    ];
    for (right, wrong, expected) in cases {
        let message = read(SHOP.replace(right, wrong)).unwrap_err();
        assert!(message.contains(expected), "{wrong}: {message}");
    }
}

#[test]
fn a_compacted_topic_deletes_only_by_the_limits_that_it_is_given() {
    let edit =
        |settings: TopicSettings, keys: &str| settings.with(&read(format!("[topics.t]\n{keys}")).unwrap().topics["t"]);
    let compacted = edit(TopicSettings::default(), "compact = true");
    assert_eq!(compacted.cleanup, Cleanup::Compact);
    assert_eq!(edit(compacted, "retention = '7d'").cleanup, Cleanup::Compact);
    let bounded = edit(compacted, "compact = true\nretention_bytes = 1000");
    assert_eq!((bounded.cleanup, bounded.retention), (Cleanup::CompactAndDelete, Retention::Forever));
    assert_eq!(edit(bounded, "compact = true"), bounded);
    assert_eq!(edit(bounded, "compact = false").cleanup, Cleanup::Delete);
}

#[test]
fn inert_configs_read_back_and_are_bounded() {
    let mut settings = TopicSettings::default();
    settings.inert.set("flush.ms", "1").unwrap();
    settings.inert.set("preallocate", "true").unwrap();
    settings.inert.set("flush.ms", "20").unwrap();
    assert_eq!(settings.inert.set("flush.ms", &"9".repeat(999)), Err(InertError::Full));
    assert_eq!(settings.inert.set("flush.ms", "a\nb"), Err(InertError::Separator));
    assert_eq!(serde_json::from_str::<TopicSettings>(&serde_json::to_string(&settings).unwrap()).unwrap(), settings);
    settings.inert.remove("preallocate");
    assert_eq!(settings.inert.iter().collect::<Vec<_>>(), [("flush.ms", "20")]);
}

#[test]
fn an_advertised_address_needs_a_host_and_a_port() {
    for text in ["broker.example.com:9092", "[::1]:9092"] {
        assert_eq!(text.parse::<HostPort>().unwrap().to_string(), text);
    }
    for text in ["broker", ":9092", "broker:0", "broker:70000", "PLAINTEXT://broker:9092"] {
        assert!(text.parse::<HostPort>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_manifest_is_read_or_refused_by_line(at in 0..SHOP.len(), cut in 0..8usize, added in "\\PC{0,4}") {
        let damaged = format!("{}{added}{}", &SHOP[..at], &SHOP[SHOP.len().min(at + cut)..]);
        if let Err(message) = read(&damaged) {
            let line: usize = message.split(':').nth(1).unwrap().parse().unwrap();
            prop_assert!((1..=damaged.lines().count() + 1).contains(&line), "{message}");
        }
    }
}
