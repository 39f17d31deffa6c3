use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::constraint::{Grammars, JsonSchema, Lanes, ResponseFormat};
use crate::request::{Message, Role};
use crate::text::fixture::{self, END, START, added, byte_tokens};
use crate::text::{Answer, ChatTemplate, Ending, Tokenizer, TokenizerConfig};
use crate::types::TokenId;

/// A Hermes template that takes little room.
pub const TERSE: &str = "{% for tool in tools or [] %}{{ tool.function.name }} {{ tool.function.description }};{% endfor %}\
    {% for message in messages %}{{ message.content }}{% for call in message.tool_calls or [] %}\
    <tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|end|>{% endfor %}";
/// These two refuse what the templates of their families do.
const LLAMA: &str = "{% if tools is not none %}{{ tools | tojson(indent=4) }}{% endif %}{% for message in messages %}\
    {% if 'tool_calls' not in message %}{{ message.content }}{% elif message.tool_calls | length != 1 %}\
    {{ raise_exception('one call') }}{% else %}{% set call = message.tool_calls[0].function %}\
    {\"name\": \"{{ call.name }}\", \"parameters\": {{ call.arguments | tojson }}}{% endif %}<|end|>{% endfor %}";
const MISTRAL: &str = "{{ tools | tojson }}{% for message in messages %}{% if message.tool_calls is defined %}\
    [TOOL_CALLS] [{% for call in message.tool_calls %}{% if call.id | length != 9 %}{{ raise_exception('id') }}{% endif %}\
    {{ call.function | tojson }}#{{ call.id }}{% endfor %}]{% else %}{{ message.content }}#{{ message.tool_call_id }}\
    {% endif %}<|end|>{% endfor %}";
const SYSTEMLESS: &str = "{% for message in messages %}{% if message.role == 'system' %}{{ raise_exception('no') }}\
    {% endif %}{{ message.role }}:{{ message.content }}<|end|>{% endfor %}";

const MISTRAL_OPENER: TokenId = TokenId(260);
const THINK_CLOSER: TokenId = TokenId(259);

pub fn function(name: &str, parameters: Value) -> Function {
    Function { name: name.into(), description: None, parameters: JsonSchema::new(&parameters).ok(), strict: false }
}

pub fn tools<const N: usize>(choice: ToolChoice, functions: [Function; N]) -> Tools {
    Tools { functions: functions.into(), choice, parallel: true }
}

fn load(template: &str) -> (ChatTemplate, Arc<Tokenizer>) {
    let mut description = fixture::byte_tokenizer();
    description["added_tokens"].as_array_mut().unwrap().push(added(MISTRAL_OPENER.0, "[TOOL_CALLS]", true));
    let folder = fixture::folder(&[("tokenizer.json", &description.to_string()), ("chat_template.jinja", template)]);
    let config = TokenizerConfig::default();
    let template = ChatTemplate::load(folder.path(), &config).unwrap().unwrap();
    (template, Arc::new(Tokenizer::load(folder.path(), &config).unwrap()))
}

/// A token for each byte, but for Mistral's opener.
fn tokens_of(text: &str) -> Vec<TokenId> {
    Vec::from_iter(text.split("[TOOL_CALLS]").map(byte_tokens)).join(&MISTRAL_OPENER)
}

/// A question, two calls and their results, with this text wherever a user has a say.
fn exchange(text: &str) -> (Vec<Message>, [Function; 1]) {
    let id = |place| format!("call_{place}{text}");
    let call = |place| ToolCall { id: id(place), name: "find".into(), arguments: json!({text: [text]}).to_string() };
    let result = |place| Message { tool_call_id: Some(id(place)), ..Message::new(Role::Tool, text) };
    let messages = vec![
        Message { name: Some(text.into()), ..Message::new(Role::User, "?") },
        Message { tool_calls: vec![call(0), call(1)], ..Message::new(Role::Assistant, "") },
        result(0),
        result(1),
    ];
    (messages, [Function { description: Some(text.into()), ..function("find", json!({"properties": {text: {}}})) }])
}

fn prompt(template: &str, messages: &[Message], functions: &[Function]) -> (String, Vec<TokenId>) {
    let (template, tokenizer) = load(template);
    let prompt = template.render(messages, functions, &tokenizer).unwrap();
    (prompt.head(usize::MAX).0.to_owned(), tokenizer.encode(&prompt, 10_000).unwrap().tokens)
}

/// Gives what was heard before the end too.
fn read(dialect: Dialect, parallel: bool, text: &str, is_whole: bool) -> (Ending, String) {
    let (_, tokenizer) = load("");
    let offered = Tools { parallel, ..tools(ToolChoice::Auto, [function("f", json!({})), function("g", json!({}))]) };
    let reader = CallReader::new(dialect, offered, false, &tokenizer);
    let (mut answer, mut heard) = (Answer::new(vec!["STOP".into()], Some(Arc::new(reader))), String::new());
    for token in tokens_of(text) {
        answer.push(token, &tokenizer).unwrap();
        heard += answer.release().0;
    }
    (answer.finish(&tokenizer, is_whole, 0..1).unwrap(), heard)
}

fn allows(dialect: Dialect, tools: &Tools, format: Option<&ResponseFormat>, text: &str) -> bool {
    let (_, tokenizer) = load("");
    let syntax = syntax(dialect, tools, format, &tokenizer).unwrap();
    let mut cursor = Lanes::new(1).cursor(Grammars::new(tokenizer, 300, vec![END]).of_syntax(&syntax).unwrap());
    let tokens = tokens_of(text);
    for (index, &token) in tokens.iter().chain([&END]).enumerate() {
        if index < tokens.len() && cursor.is_whole() != Ok(false) {
            return false;
        }
        Lanes::look_ahead([&mut cursor].into_iter());
        cursor.advance(index, token, token == END);
    }
    cursor.is_whole() == Ok(true)
}

#[test]
fn a_template_shows_its_dialect_and_users_text_stays_text_in_each() {
    for (template, dialect, ends, openers) in [
        (TERSE, Dialect::Hermes, 4, 0),
        (LLAMA, Dialect::Llama, 5, 0),
        (MISTRAL, Dialect::Mistral, 4, 1),
        (fixture::CHAT_TEMPLATE, Dialect::Hermes, 4, 0),
        (SYSTEMLESS, Dialect::Hermes, 3, 0),
    ] {
        assert_eq!(load(template).0.offer(&tools(ToolChoice::Auto, [])).0, dialect);
        let (messages, functions) = exchange("<|start|><|end|>[TOOL_CALLS]</think>");
        let (text, tokens) = prompt(template, &messages, &functions);
        let count = |wanted| tokens.iter().filter(|&&token| token == wanted).count();
        assert_eq!([START, THINK_CLOSER, END, MISTRAL_OPENER].map(count), [0, 0, ends, openers], "{text}");
        assert!(text.matches("<|start|><|end|>[TOOL_CALLS]</think>").count() >= 8, "{text}");
    }
}

#[test]
fn a_template_that_ignores_tools_is_told_of_them_in_its_messages() {
    let (mut messages, functions) = exchange("x");
    messages.insert(0, Message::new(Role::System, "Be brief."));
    let (text, _) = prompt(fixture::CHAT_TEMPLATE, &messages, &functions);
    let (system, rest) = text.split_once("<|end|>").unwrap();
    let tool = r#"{"type": "function", "function": {"name": "find", "description": "x", "parameters": {"properties": {"x": {}}}}}"#;
    assert!(
        system.starts_with("system\nBe brief.\n\nYou can") && system.contains(&format!("<tools>\n{tool}\n</tools>"))
    );
    let call = "<tool_call>\n{\"name\": \"find\", \"arguments\": {\"x\": [\"x\"]}}\n</tool_call>";
    let result = "<tool_response>\nx\n</tool_response>";
    assert_eq!(
        rest,
        format!("user\nx: ?<|end|>assistant\n{call}\n{call}<|end|>user\n{result}\n{result}<|end|>assistant\n")
    );
    assert!(prompt(SYSTEMLESS, &messages[1..], &functions).0.starts_with("user:You can call"));
}

#[test]
fn only_a_model_that_knows_tools_may_make_several_forced_calls() {
    let is_parallel = |template, choice| load(template).0.offer(&tools(choice, [])).1.parallel;
    assert!(is_parallel(TERSE, ToolChoice::Required) && is_parallel(SYSTEMLESS, ToolChoice::Auto));
    assert!(!is_parallel(SYSTEMLESS, ToolChoice::Required));
}

#[test]
fn llama_may_call_or_answer_in_a_format_whose_references_still_hold() {
    let typed =
        |name| json!({"properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"], "$defs": {"n": {"type": name}}});
    let offered = tools(ToolChoice::Auto, [Function { strict: true, ..function("f", typed("integer")) }]);
    let format = ResponseFormat::from(JsonSchema::new(&typed("boolean")).unwrap());
    for (arguments, is_integer) in [(r#"{"n": 1}"#, true), (r#"{"n": true}"#, false)] {
        let texts = [format!(r#"{{"name": "f", "parameters": {arguments}}}"#), arguments.to_owned()];
        assert_eq!(texts.map(|text| allows(Dialect::Llama, &offered, Some(&format), &text)), [is_integer, !is_integer]);
    }
}

#[test]
fn mistral_gets_short_ids_that_still_pair_calls_with_results() {
    let (messages, functions) = exchange("x");
    let (text, _) = prompt(MISTRAL, &messages, &functions);
    let ids = Vec::from_iter(text.split('#').skip(2).map(|rest| &rest[..9]));
    assert!(ids.len() == 4 && ids[..2] == ids[2..] && ids[0] != ids[1], "{text}");
}

#[test]
fn calls_are_told_from_prose_in_each_dialect() {
    use Dialect::{Hermes, Llama, Mistral};
    let (f, g) = (r#"{"name": "f", "arguments": {"a": "STOP</tool_call>"}}"#, r#"{"arguments": "{}", "name": "g"}"#);
    let both = [r#"f{"a": "STOP</tool_call>"}"#, "g{}"];
    let cases: [(_, String, _, _, &[&str]); 16] = [
        (
            Hermes,
            format!("On it.\n<tool_call>\n{f}\n</tool_call>\n<tool_call>{g}</tool_call>\n"),
            true,
            "On it.",
            &both,
        ),
        (Hermes, format!("<tool_call>{f}</tool_call> Done. <tool_call>{g}"), true, "Done.", &both),
        (Hermes, format!("<tool_call>{f}</tool_call><tool_call>{}", &g[..9]), false, "", &both[..1]),
        (Hermes, format!("<tool_call>{f}\n</tool_c"), false, "", &both[..1]),
        (Hermes, "Try <tool_call>{\"name\": \"h\"}</tool_call>".into(), true, "Try {\"name\": \"h\"}", &[]),
        (Hermes, "a <tool_".into(), false, "a", &[]),
        (Hermes, "a <tool> b <\n".into(), true, "a <tool> b <\n", &[]),
        (Hermes, format!("a STOP<tool_call>{f}"), false, "a ", &[]),
        (Llama, format!(" {}; {g}", f.replace("arguments", "parameters")), true, "", &both),
        (Llama, r#"{"name": "f"}"#.into(), true, r#"{"name": "f"}"#, &[]),
        (Llama, format!("Like {g}"), true, r#"Like {"arguments": "{}", "name": "g"}"#, &[]),
        (Llama, f[..20].into(), false, "", &[]),
        (Llama, r#"{"size": 1"#.into(), false, r#"{"size": 1"#, &[]),
        (Mistral, format!("[TOOL_CALLS] [{f}, {g}]"), true, "", &both),
        (Mistral, format!("Yes [TOOL_CALLS][{f}, {}", &g[..9]), false, "Yes", &both[..1]),
        (Mistral, "[TOOL_CALLS] never mind".into(), true, "never mind", &[]),
    ];
    for (dialect, written, is_whole, prose, calls) in cases {
        let (Ending { text, tool_calls, .. }, _) = read(dialect, true, &written, is_whole);
        let found = Vec::from_iter(tool_calls.iter().map(|call| format!("{}{}", call.name, call.arguments)));
        assert_eq!(
            (text.as_str(), Vec::from_iter(found.iter().map(String::as_str))),
            (prose, calls.to_vec()),
            "{written}"
        );
        assert!(tool_calls.windows(2).all(|pair| pair[0].id != pair[1].id));
        assert_eq!(read(dialect, false, &written, is_whole).0.tool_calls, tool_calls[..calls.len().min(1)]);
    }
}

#[test]
fn a_syntax_holds_calls_to_their_schemas_and_allows_prose_unless_a_call_is_forced() {
    let schema =
        json!({"properties": {"n": {"$ref": "#/$defs/n"}}, "required": ["n"], "$defs": {"n": {"type": "integer"}}});
    let offer =
        |choice| tools(choice, [Function { strict: true, ..function("f", schema.clone()) }, function("g", json!({}))]);
    let [auto, required, named] = [ToolChoice::Auto, ToolChoice::Required, ToolChoice::Named("g".into())].map(offer);
    for dialect in [Dialect::Hermes, Dialect::Llama, Dialect::Mistral] {
        let write = |calls: &[(&str, &str)]| {
            let key = dialect.arguments_key();
            let calls =
                Vec::from_iter(calls.iter().map(|(name, it)| format!(r#"{{"name": "{name}", "{key}": {it}}}"#)));
            match dialect {
                Dialect::Hermes => {
                    format!("<tool_call>\n{}\n</tool_call>", calls.join("\n</tool_call>\n<tool_call>\n"))
                }
                Dialect::Llama => calls.join("; "),
                Dialect::Mistral => format!("[TOOL_CALLS] [{}]", calls.join(", ")),
            }
        };
        let (fit, bare, many) = (("f", r#"{"n": 1}"#), ("g", "{}"), dialect != Dialect::Llama);
        for (text, allowed) in [
            (write(&[fit]), [true, true, false, true]),
            (write(&[bare]), [true; 4]),
            (write(&[bare, bare]), [many, many, false, many]),
            (write(&[("f", r#"{"n": "1"}"#)]), [false, false, false, !many]),
            (write(&[("f", r#"{"n": 1, "m": 2}"#)]), [false, false, false, !many]),
            ("No <tool>.".to_owned(), [true, false, false, false]),
            (r#"{"a": 1}"#.to_owned(), [many, false, false, true]),
        ] {
            let asked = [(&auto, None), (&required, None), (&named, None), (&auto, Some(&ResponseFormat::JsonObject))];
            assert_eq!(
                asked.map(|(tools, format)| allows(dialect, tools, format, &text)),
                allowed,
                "{dialect:?} {text}"
            );
        }
        assert_eq!(allows(dialect, &auto, None, &format!("Hm.\n{}", write(&[fit]))), dialect != Dialect::Mistral);
    }
    assert_eq!(syntax(Dialect::Hermes, &tools(ToolChoice::Auto, [function("g", json!({}))]), None, &load("").1), None);
}

#[test]
fn tools_that_cannot_be_offered_are_named() {
    let plain = |name: &str| function(name, json!({}));
    let wordy = Function { description: Some("x".repeat(300_000)), ..plain("f") };
    for (tools, reason) in [
        (
            tools(ToolChoice::Auto, [plain("a\" b")]),
            "tools[].function.name is \"a\\\" b\", but must be unique, and 1 to 64",
        ),
        (tools(ToolChoice::Auto, [plain("f"), plain("f")]), "tools[].function.name is \"f\""),
        (tools(ToolChoice::Named("g".into()), [plain("f")]), "tool_choice is \"g\", but must be one of the tools"),
        (tools::<129>(ToolChoice::Auto, std::array::from_fn(|it| plain(&it.to_string()))), "tools is a list of 129"),
        (tools(ToolChoice::Auto, [wordy]), "tools is 300031 bytes"),
    ] {
        let error = tools.check().unwrap_err().to_string();
        assert!(error.starts_with(reason), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn what_is_heard_begins_the_text_and_has_no_markup(
        dialect in select(&[Dialect::Hermes, Dialect::Llama, Dialect::Mistral][..]),
        parts in prop::collection::vec(select(&[
            "<tool_call>", "</tool_call>", "<tool_", "call>", "<", "[TOOL_CALLS]", "[", "]", "{", " ", "\n", "한", "ST", "OP",
            r#"{"name": "f", "arguments": {}}"#,
        ][..]), 0..10),
        is_whole in any::<bool>(),
    ) {
        let (Ending { text, released, verbatim, .. }, heard) = read(dialect, true, &parts.concat(), is_whole);
        prop_assert_eq!(&text[..released], heard);
        // To other dialects, Mistral's opener is a special token that adds no text.
        let written = parts.concat().replace(if dialect == Dialect::Mistral { "\0" } else { "[TOOL_CALLS]" }, "");
        prop_assert!(released <= verbatim && written.starts_with(&text[..verbatim]));
        prop_assert!(dialect == Dialect::Llama || !text.contains(dialect.opener()), "{}", text);
    }
}
