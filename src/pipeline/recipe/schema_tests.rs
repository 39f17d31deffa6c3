use fatwood_engine::FinishReason::{self, Length, Stop};
use serde_json::json;

use super::tests::{recipe, run};
use super::*;

const OWN: &str = "[output_schema]
    type = 'object'
    required = ['size']
    properties = { size = { type = 'integer', maximum = 9 }, day = { type = 'string', format = 'date' } }";

fn format_for(keys: &str, asked: Value) -> Result<Value, Failure> {
    let (_, request) = run(keys, Task::Generate, json!({"prompt": "a", "response_format": asked}).to_string())?;
    Ok(serde_json::to_value(request.sampling.response_format).unwrap())
}

fn named(schema: Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "thing", "schema": schema, "strict": true}})
}

#[test]
fn a_request_may_have_any_of_openais_formats() {
    assert_eq!(format_for("", json!({"type": "text"})), Ok(Value::Null));
    for asked in [Value::Null, json!({"type": "json_object"}), named(json!({"type": "null"}))] {
        assert_eq!(format_for("", asked.clone()), Ok(asked));
    }
}

#[test]
fn a_request_may_repeat_the_pipelines_schema_but_not_replace_it() {
    let own = format_for(OWN, Value::Null).unwrap();
    assert_eq!(own["json_schema"]["schema"]["required"], json!(["size"]));
    for asked in [json!({"type": "text"}), json!({"type": "json_object"}), own.clone()] {
        assert_eq!(format_for(OWN, asked).as_ref(), Ok(&own));
    }
    let array = "output_schema.type = 'array'";
    for (keys, asked) in [(OWN, named(json!({"type": "null"}))), (array, json!({"type": "json_object"}))] {
        assert!(format_for(keys, asked).unwrap_err().message.contains("differs from the pipeline's output_schema"));
    }
}

#[test]
fn a_bad_format_fails_its_record_with_the_cause() {
    for (asked, cause) in [
        (json!("json"), "expected an object whose type is"),
        (json!({"type": "xml"}), "unknown variant `xml`"),
        (json!({"type": "json_object", "schema": {}}), "unknown field `schema`"),
        (json!({"type": "json_schema", "json_schema": {"name": "a"}}), "missing field `schema`"),
        (named(json!({})), "the schema is empty"),
        (named(json!({"type": "text"})), "the schema is not valid at \"/type\""),
        (named(json!({"$ref": "other.json"})), "nothing is fetched"),
        (named(json!({"$schema": "urn:own:dialect", "type": "null"})), "urn:own:dialect"),
    ] {
        let Failure { kind, message } = format_for("", asked).unwrap_err();
        assert!(kind == FailureKind::Request && message.starts_with("response_format"), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_bad_output_schema_is_refused_by_key() {
    for (keys, task, cause) in [
        ("output_schema = {}", Task::Generate, "the schema is empty"),
        ("output_schema = './a.json'", Task::Generate, "a node reads no path"),
        ("output_schema.minimum = 'low'", Task::Generate, "not valid at \"/minimum\""),
        ("output_schema = { type = 'array', uniqueItems = true }", Task::Generate, "uniqueItems"),
        (OWN, Task::Classify, "for models that generate"),
    ] {
        let KeyError { key, problem } = recipe(keys, task).err().unwrap();
        assert!(key == "pipelines.p.output_schema" && problem.contains(cause), "{key}: {problem}");
    }
}

#[test]
fn only_an_answer_that_ended_by_itself_and_fits_is_taken() {
    let request = run(OWN, Task::Generate, r#"{"prompt": "a"}"#).unwrap().1;
    let (recipe, format) = (recipe(OWN, Task::Generate).unwrap(), request.sampling.response_format.unwrap());
    let check = |text: &str, finish_reason: FinishReason| recipe.conform(&format, &Output::text(text, finish_reason));
    assert_eq!(check("\n{\"size\":\n9} ", Stop), Ok(json!({"size": 9})));
    for (text, finish_reason, cause) in [
        (r#"{"size": 9}"#, Length, "max_tokens"),
        (r#"{"size": "#, Stop, "a stop string"),
        (r#"{"size": 9} secret"#, Stop, "not JSON: trailing characters"),
        (r#"{"size": "secret"}"#, Stop, "at \"/size\""),
        (r#"{"size": 1, "day": "2026-02-30"}"#, Stop, "at \"/day\""),
        ("{}", Stop, "\"size\" is a required property"),
    ] {
        let Failure { kind, message } = check(text, finish_reason).unwrap_err();
        assert!(kind == FailureKind::Schema && message.contains(cause) && !message.contains("secret"), "{message}");
    }
}
