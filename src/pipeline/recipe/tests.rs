use fatwood_engine::{Input, Role};
use fatwood_storage::Offset;
use fatwood_storage::batch::Header;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

pub fn recipe(keys: &str, task: Task) -> Result<Recipe, KeyError> {
    let spec = toml::from_str(&format!("input = 'in'\noutput = 'out'\nmodel = 'm'\n{keys}")).unwrap();
    Recipe::new(&"p".parse().unwrap(), &spec, Some(task))
}

pub fn run(keys: &str, task: Task, value: impl AsRef<[u8]>) -> Result<(Decoded, Request), Failure> {
    let headers = vec![Header { key: "lang".into(), value: Some("ko".into()) }];
    let record = Record {
        offset: Offset(0),
        timestamp: 1700,
        key: Some("ada".into()),
        value: Some(value.as_ref().to_vec().into()),
        headers,
    };
    let recipe = recipe(keys, task).unwrap();
    let reading = recipe.read(&record)?;
    recipe.request(&reading, 99).map(|request| (reading.decoded, request))
}

fn turns(keys: &str, value: &str) -> Vec<(Role, String)> {
    let Input::Chat(messages) = run(keys, Task::Generate, value).unwrap().1.input else { panic!("not a chat") };
    messages.into_iter().map(|message| (message.role, message.content)).collect()
}

#[test]
fn a_template_sees_the_whole_record_and_treats_its_text_as_data() {
    let keys = "system = 'Be brief.'\nprompt = '{{ key }} {{ headers.lang }} {{ timestamp }}: {{ value.q.strip() }}'";
    let expected = [(Role::System, "Be brief.".to_owned()), (Role::User, "ada ko 1700: <b>{{ 7 * 7 }}&".to_owned())];
    assert_eq!(turns(keys, r#"{"q": " <b>{{ 7 * 7 }}& "}"#), expected);
}

#[test]
fn a_template_may_call_a_texts_methods_and_give_a_null_a_default() {
    let keys = r#"format = 'text'
        prompt = '{{ value.upper() }}{{ none | default("!", true) }}'"#;
    assert_eq!(turns(keys, "hi"), [(Role::User, "HI!".to_owned())]);
}

#[test]
fn a_records_own_system_message_takes_the_place_of_the_pipelines() {
    let value = r#"{"messages": [{"role": "developer", "content": "Rhyme.", "name": null, "tool_calls": []},
        {"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]}]}"#;
    assert_eq!(turns("system = 'Be brief.'", value), [(Role::System, "Rhyme.".into()), (Role::User, "a\nb".into())]);
}

#[test]
fn a_records_sampling_overrides_the_pipelines_but_not_its_ceiling() {
    let sampling = |fields: &str| {
        let keys = "max_tokens = 64\ntemperature = 0.5\nstop = ['.']";
        run(keys, Task::Generate, format!(r#"{{"prompt": "a"{fields}}}"#)).unwrap().1.sampling
    };
    let plain = sampling(r#", "model": "x", "stream": true, "n": 1, "presence_penalty": 0.0, "top_p": null"#);
    assert_eq!((plain.max_tokens, plain.temperature, plain.seed), (Some(64), Some(0.5), 99));
    let own = sampling(r#", "max_completion_tokens": 8, "temperature": 0, "seed": 7, "stop": "!""#);
    assert_eq!((own.max_tokens, own.temperature, own.seed, own.stop), (Some(8), Some(0.0), 7, vec!["!".to_owned()]));
    assert_eq!(sampling(r#", "max_tokens": 1000"#).max_tokens, Some(64));
}

#[test]
fn json_is_limited_by_its_values_and_not_by_what_its_strings_hold() {
    let with_zeros = |count: usize| format!(r#"{{"input": "\\", "metadata": [{}0]}}"#, "0,".repeat(count - 1));
    assert!(run("", Task::Embed, with_zeros(249_998)).is_ok());
    let failure = run("", Task::Embed, with_zeros(249_999)).unwrap_err();
    assert_eq!((failure.kind, &*failure.message), (FailureKind::Decode, "the JSON has more than 250000 values"));
    assert!(run("", Task::Embed, format!(r#"{{"input": "\"{}"}}"#, "[{,".repeat(250_000))).is_ok());
}

#[test]
fn the_input_comes_back_as_written_on_one_line() {
    let value = "\u{feff}{\r\n\"input\": \"a\\nb\",\r\n\"metadata\": 123456789012345678901234567890}\r\n";
    let (decoded, request) = run("", Task::Embed, value).unwrap();
    let expected = r#"{"input": "a\nb","metadata": 123456789012345678901234567890}"#;
    assert_eq!(serde_json::to_string(&decoded).unwrap(), expected);
    assert!(request.truncate);
}

#[test]
fn each_bad_record_fails_with_its_kind_and_cause() {
    use FailureKind::{Decode, Request, Template};
    let nested = format!("{}{}", "[".repeat(1000), "]".repeat(1000));
    let question = "prompt = '{{ value.question }}'";
    let cases: [(&str, &[u8], _, _); 15] = [
        ("format = 'text'", b"caf\xe9", Decode, "not UTF-8"),
        ("", b"{", Decode, "not JSON: EOF while parsing"),
        ("", b"{\"prompt\": \"a\nb\"}", Decode, "control character"),
        (question, nested.as_bytes(), Decode, "recursion limit"),
        (question, br#"{"question": null}"#, Template, "a null cannot be printed"),
        ("", br#"{"prompt": "a", "messages": []}"#, Request, "has both"),
        ("", br#"{"messages": [{"role": "user", "content": "", "audio": "x"}]}"#, Request, "messages[].audio"),
        (question, br#"{"q": 1}"#, Template, "value.question"),
        (
            "prompt = '{% for a in range(value) %}{% for b in range(value) %}{% endfor %}{% endfor %}'",
            b"9999",
            Template,
            "steps",
        ),
        ("prompt = '{% for a in range(value) %}{{ \"x\" * value }}{% endfor %}'", b"9999", Template, "16 MiB"),
        ("", b"[]", Request, "a JSON object with either \"messages\" or \"prompt\""),
        ("", br#"{"prompt": "a", "best_of": 2}"#, Request, "the field \"best_of\" is not supported"),
        ("", br#"{"prompt": "a", "max_tokens": -1}"#, Request, "max_tokens: invalid value: integer `-1`"),
        ("", br#"{"prompt": "a", "temperature": "hot"}"#, Request, "temperature: invalid type: string \"hot\""),
        (
            "",
            br#"{"messages": [{"role": "function", "content": ""}]}"#,
            Request,
            "messages[0].role: unknown variant `function`",
        ),
    ];
    for (keys, value, kind, cause) in cases {
        let Err(failure) = run(keys, Task::Generate, value) else { panic!("{cause}: accepted") };
        assert!(failure.kind == kind && failure.message.contains(cause), "{cause}: {failure:?}");
    }
}

#[test]
fn a_failure_does_not_repeat_a_huge_value() {
    let value = format!(r#"{{"prompt": "a", "seed": "{}"}}"#, "한".repeat(100_000));
    let message = run("", Task::Generate, value).err().unwrap().message;
    assert!(
        message.len() < 1024 && message.starts_with("seed: ") && message.ends_with("a whole number from 0"),
        "{message}"
    );
}

#[test]
fn a_pipeline_that_cannot_work_is_refused_by_key() {
    let cases = [
        ("prompt = '{{ value.q'", Task::Generate, "pipelines.p.prompt: syntax error"),
        ("prompt = '{{ vaule.q }}'", Task::Generate, r#"but not "vaule"; did you mean "value"?"#),
        ("prompt = '{% if key %}{{ value | trimm }}{% endif %}'", Task::Generate, r#"no filter "trimm""#),
        ("prompt = '{{ value is od }}'", Task::Generate, r#"no test "od""#),
        ("format = 'text'\nprompt = '{{ value.q }}'", Task::Generate, r#"value.q needs format = "json""#),
        ("prompt = '{value.q}'", Task::Generate, "write two braces, as in {{ value }}"),
        ("temperature = -1", Task::Generate, "temperature"),
        ("max_tokens = 5", Task::Classify, "pipelines.p.max_tokens: this key is for models that generate"),
    ];
    for (keys, task, expected) in cases {
        let message = recipe(keys, task).err().unwrap().to_string();
        assert!(message.contains(expected), "{keys}: {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_reaches_the_model_unchanged(text in "[^\u{feff}]{0,40}") {
        let expected = [(Role::User, text.clone())];
        prop_assert_eq!(&turns("format = 'text'", &text), &expected);
        prop_assert_eq!(&turns("prompt = '{{ value }}'", &serde_json::to_string(&text).unwrap()), &expected);
    }
}

#[test]
fn tools_and_their_messages_are_refused_by_field() {
    let user = r#"{"role": "user", "content": "a"}"#;
    let tool = r#""tools": [{"type": "function", "function": {"name": "f"}}]"#;
    let cases = [
        ("", user, r#""tool_choice": "required""#, "tool_choice: it asks for a call, but there are no tools"),
        ("", user, r#""tool_choice": "any""#, "tool_choice: expected \"none\""),
        ("", user, r#""tools": [{"type": "web_search"}]"#, "tools[0].type: unknown variant `web_search`"),
        ("", user, r#""tools": [{"function": {"name": "f", "parameters": 1}}]"#, "tools[0].function.parameters: a"),
        ("", user, r#""top_logprobs": 2"#, "top_logprobs: it takes \"logprobs\": true"),
        ("", user, r#""logit_bias": {"the": 1}"#, "logit_bias"),
        ("", r#"{"role": "tool", "content": "a"}"#, tool, "messages[0].tool_call_id: a tool's message has one"),
        ("", r#"{"role": "user"}"#, tool, "messages[0].content: expected a string"),
        ("output_schema.type = 'object'", user, tool, "tools: a call would not fit the pipeline's output_schema"),
    ];
    for (keys, message, fields, cause) in cases {
        let failure = run(keys, Task::Generate, format!(r#"{{"messages": [{message}], {fields}}}"#)).unwrap_err();
        assert!(failure.kind == FailureKind::Request && failure.message.starts_with(cause), "{failure:?}");
    }
}
