//! Makes a request body into the value of a record that its target takes. What the target would not heed is refused.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use fatwood_engine::{Input as Subject, Message, Role, Task};
use minijinja::Environment;
use serde_json::value::RawValue;

use super::{CallError, CallErrorKind, Input};
use crate::manifest::{Format, Lookup, PipelineSpec};
use crate::record::{BodyError, Decoded, RequestBody};

/// The fields that hold what a model is asked about.
const SUBJECTS: [&str; 3] = ["messages", "prompt", "input"];

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// `spec` is `None` for a model, and `task` while it is not known.
pub fn values_of(inputs: Vec<Input>, spec: Option<&PipelineSpec>, task: Option<Task>) -> Result<Vec<Bytes>, CallError> {
    let seen = spec.filter(|spec| spec.format == Format::Json && spec.prompt.is_some()).map(names_in);
    inputs.into_iter().map(|input| value_of(input, spec, seen.as_ref(), task)).collect()
}

fn value_of(
    input: Input,
    spec: Option<&PipelineSpec>,
    seen: Option<&HashSet<String>>,
    task: Option<Task>,
) -> Result<Bytes, CallError> {
    let body = match input {
        Input::Value(value) => return Ok(value),
        Input::Body(body) => body,
    };
    let decoded = Decoded::new(Format::Json, &body).map_err(|error| CallError::new(CallErrorKind::Invalid, error))?;
    let Decoded::Json(json) = decoded else { unreachable!("it was read as JSON") };
    match (spec, seen) {
        (Some(spec), _) if spec.format == Format::Text => return text_of(&json, spec, task).map(Bytes::from),
        (Some(spec), _) if spec.format != Format::Json => {
            let problem = "this pipeline's records are neither JSON nor text, so it takes only a record's own value";
            return Err(CallError::new(CallErrorKind::Invalid, problem));
        }
        (_, Some(seen)) => check_sight(&json, seen)?,
        (_, None) => drop(task.map(|task| RequestBody::parse(&json, task)).transpose()?),
    }
    Ok(body)
}

/// The one text that a record of this pipeline can hold.
fn text_of(json: &RawValue, spec: &PipelineSpec, task: Option<Task>) -> Result<String, CallError> {
    let refuse = |field: &str, problem: &str| {
        let other = spec.first_model().map(|model| format!(", or call the model itself as \"models/{model}\""));
        let problem = format!("this pipeline's records are plain text, so {problem}{}", other.unwrap_or_default());
        Err(CallError::invalid(field, problem))
    };
    let fields = fields_of(json)?;
    if let Some((name, _)) =
        fields.iter().find(|(name, value)| !SUBJECTS.contains(&name.as_str()) && matters(name, value))
    {
        return refuse(name, "it would be lost; leave it out");
    }
    let task = task.unwrap_or(if fields.contains_key("input") { Task::Embed } else { Task::Generate });
    match RequestBody::parse(json, task)?.input {
        Subject::Completion(_) if spec.prompt.is_none() && spec.first_model().is_some() => {
            refuse("prompt", "it would be taken for a user's message; send it as one")
        }
        Subject::Text(text) | Subject::Completion(text) => Ok(text),
        Subject::Chat(messages) => match <[Message; 1]>::try_from(messages) {
            Ok([Message { role: Role::User, name: None, content, .. }]) => Ok(content),
            Ok([Message { role: Role::User, .. }]) => refuse("messages[0].name", "it would be lost; leave it out"),
            _ => refuse("messages", "it takes exactly one message, from the user; send just that"),
        },
    }
}

/// A `prompt` makes the whole request, so a field counts only if the pipeline reads it.
fn check_sight(json: &RawValue, seen: &HashSet<String>) -> Result<(), CallError> {
    let sees_all = seen.contains("value") || ["get", "items", "values"].iter().any(|method| reads(seen, method));
    let is_ignored = |name: &str, value: &RawValue| match name {
        _ if reads(seen, name) => false,
        // OpenAI's clients cannot leave the subject out.
        _ if SUBJECTS.contains(&name) => !sees_all && !["[]", "\"\"", "null"].contains(&value.get()),
        _ => matters(name, value) && (!sees_all || steers(name, value)),
    };
    match fields_of(json)?.into_iter().find(|(name, value)| is_ignored(name, value)) {
        None => Ok(()),
        Some((name, _)) => {
            let remedy = if SUBJECTS.contains(&name.as_str()) { "leave it empty" } else { "leave it out" };
            Err(CallError::invalid(&name, format!("this pipeline has a prompt, which would ignore it; {remedy}")))
        }
    }
}

/// Such as `value.user.name`, or `value` where that is used in any other way.
fn names_in(spec: &PipelineSpec) -> HashSet<String> {
    let environment = Environment::new();
    let routes = spec.routes.iter().map(|route| &route.when);
    let expressions = [&spec.filter, &spec.tenant, &spec.reject].into_iter().flatten().chain(routes);
    let keys = spec.lookup.values().flat_map(|lookup| match lookup {
        Lookup::Table(it) => vec![&it.key],
        Lookup::Feast(it) => it.entities.values().collect(),
    });
    let expressions = expressions.chain(keys).chain(spec.retrieve.iter().flat_map(|it| it.filter.values()));
    let templates = spec.prompt.iter().chain(spec.retrieve.iter().map(|it| &it.query)).cloned();
    let sources = Vec::from_iter(expressions.map(|it| format!("{{{{ {it} }}}}")).chain(templates));
    let names = |source: &String| match environment.template_from_str(source) {
        Ok(template) => template.undeclared_variables(true),
        Err(_) => HashSet::from(["value".to_owned()]),
    };
    sources.iter().flat_map(names).collect()
}

fn reads(seen: &HashSet<String>, field: &str) -> bool {
    seen.iter().any(|name| name.split('.').take(2).eq(["value", field]))
}

fn fields_of(json: &RawValue) -> Result<Fields<'_>, CallError> {
    serde_json::from_str(json.get())
        .map_err(|_| CallError::new(CallErrorKind::Invalid, "the body is not a JSON object"))
}

/// Whether a field asks for anything. A classifier heeds none but its input, and so accepts just those that do not.
fn matters(name: &str, value: &RawValue) -> bool {
    try_field("input", name, value, Task::Classify).is_err()
}

/// Whether a field is one of those that tell a model how to answer.
fn steers(name: &str, value: &RawValue) -> bool {
    let is_known = |(subject, task)| !matches!(try_field(subject, name, value, task), Err(BodyError::Unsupported(_)));
    [("prompt", Task::Generate), ("input", Task::Embed)].into_iter().any(is_known)
}

/// Reads a body that has only this field beside its subject.
fn try_field(subject: &str, name: &str, value: &RawValue, task: Task) -> Result<RequestBody, BodyError> {
    let empty = RawValue::from_string("\"\"".to_owned()).expect("it is JSON");
    let body = serde_json::value::to_raw_value(&BTreeMap::from([(subject, &*empty), (name, value)]));
    RequestBody::parse(&body.expect("the keys are strings"), task)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: &str = r#""messages": [{"role": "user", "content": "Hi"}]"#;

    /// The record's value, or the field that is refused.
    fn shape(keys: &str, fields: &str) -> Result<String, String> {
        let spec = toml::from_str(&format!("input = 'in'\noutput = 'out'\nmodel = 'm'\n{keys}")).unwrap();
        let body = Input::Body(format!("{{{fields}}}").into());
        match values_of(vec![body], Some(&spec), Some(Task::Generate)) {
            Ok(values) => Ok(String::from_utf8(values.concat()).unwrap()),
            Err(error) => Err(error.field.unwrap()),
        }
    }

    #[test]
    fn a_text_pipeline_gets_the_one_message_and_refuses_what_it_would_lose() {
        let text = |fields: &str| shape("format = 'text'", fields);
        assert_eq!(text(&format!(r#""model": "p", "stream": true, "n": 1, "seed": null, {HELLO}"#)).unwrap(), "Hi");
        for (fields, refused) in [
            (&*format!(r#""temperature": 1, {HELLO}"#), "temperature"),
            (r#""messages": [{"role": "system", "content": "Hi"}]"#, "messages"),
            (r#""messages": [{"role": "user", "content": "Hi", "name": "ann"}]"#, "messages[0].name"),
            (r#""messages": [{"role": "robot", "content": "Hi"}]"#, "messages[0].role"),
            (r#""prompt": "Hi""#, "prompt"),
        ] {
            assert_eq!(text(fields).unwrap_err(), refused);
        }
        assert_eq!(shape("format = 'text'\nprompt = 'Say {{ value }}'", r#""prompt": "Hi""#).unwrap(), "Hi");
    }

    #[test]
    fn a_prompt_takes_the_fields_that_its_pipeline_reads() {
        let (named, whole) =
            ("prompt = '{{ value.ask.text }}'\ntenant = 'value.shop'", "prompt = '{{ value | tojson }}'");
        for (keys, fields, refused) in [
            ("", r#""prompt": "Hi", "seed": 3"#, None),
            ("", r#""prompt": "Hi", "ask": 3"#, Some("ask")),
            (named, r#""model": "p", "messages": [], "ask": {"text": "Hi"}, "shop": 3"#, None),
            (named, HELLO, Some("messages")),
            (named, r#""asked": 1"#, Some("asked")),
            (named, r#""max_tokens": 5"#, Some("max_tokens")),
            ("prompt = '{{ value.messages[-1].content }}'", HELLO, None),
            (whole, &format!(r#""anything": 1, {HELLO}"#), None),
            (whole, r#""temperature": 0.5"#, Some("temperature")),
        ] {
            assert_eq!(shape(keys, fields), refused.map_or(Ok(format!("{{{fields}}}")), |it| Err(it.to_owned())));
        }
    }
}
