//! Messages and functions in the form that a chat template takes, with whatever it would leave out put into the text.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::dialect::{Dialect, name_after};
use super::offer::{Function, ToolCall};
use crate::request::{Message, Role};
use crate::text::{Masker, spaced_json};

/// Mistral's templates refuse any other.
const MISTRAL_ID_LENGTH: usize = 9;
const BEFORE_TOOLS: &str =
    "You can call functions to help with the request. Each has a line of JSON within <tools></tools>:\n<tools>\n";
const AFTER_TOOLS: &str = "</tools>\n\nTo call one, write its name and arguments as JSON within \
    <tool_call></tool_call>:\n<tool_call>\n{\"name\": <function name>, \"arguments\": <JSON object>}\n</tool_call>\n\
    Its result will come back within <tool_response></tool_response>.";

/// What a template does by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manner {
    /// `None` unless it renders functions, calls and their results, in a dialect that can be read back.
    pub dialect: Option<Dialect>,
    pub has_system: bool,
    pub has_names: bool,
}

#[derive(PartialEq, Serialize)]
pub struct Conversation<'a> {
    pub messages: Vec<Turn<'a>>,
    pub tools: Option<Vec<Value>>,
}

/// Templates ask whether a key is there, so what is missing is left out.
#[derive(PartialEq, Serialize)]
pub struct Turn<'a> {
    role: Role,
    content: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<String>,
}

impl Manner {
    /// Finds out by trying. `render` gives nothing for a conversation that the template refuses.
    pub fn of(render: impl Fn(&Conversation) -> String) -> Self {
        let try_out =
            |messages: &[Message], functions: &[Function]| render(&Conversation::new(messages, functions, None));
        let parameters = crate::JsonSchema::new(&json!({"type": "object", "properties": {}})).ok();
        let function =
            Function { name: "probe".into(), description: Some("#offered".into()), parameters, strict: false };
        let call = ToolCall { id: "123456789".into(), name: "probe".into(), arguments: r#"{"a": 1}"#.into() };
        let question = Message::new(Role::User, "?");
        let exchange = [
            question.clone(),
            Message { tool_calls: vec![call.clone()], ..Message::new(Role::Assistant, "") },
            Message { tool_call_id: Some(call.id), ..Message::new(Role::Tool, "#returned") },
        ];
        let prompt = try_out(&exchange, &[function]);
        Self {
            dialect: Dialect::of(&prompt, "probe")
                .filter(|_| prompt.contains("#offered") && prompt.contains("#returned")),
            has_system: try_out(&[Message::new(Role::System, "#told"), question.clone()], &[]).contains("#told"),
            has_names: try_out(&[Message { name: Some("#named".into()), ..question }], &[]).contains("#named"),
        }
    }
}

impl<'a> Conversation<'a> {
    /// With a `masker`, all that users wrote is masked.
    pub fn new(messages: &'a [Message], functions: &[Function], masker: Option<&Masker>) -> Self {
        let hide = |text: &str| masker.map_or_else(|| text.to_owned(), |masker| masker.mask_all(text).into_owned());
        let call = |ToolCall { id, name, arguments }: &ToolCall| {
            // Templates take an object. What a client kept of a broken call stays a string.
            let parsed = if arguments.trim().is_empty() { Ok(json!({})) } else { serde_json::from_str(arguments) };
            let function = json!({"name": name, "arguments": parsed.unwrap_or_else(|_| json!(arguments))});
            hide_in(json!({"id": id, "type": "function", "function": function}), &hide)
        };
        let turn = |message: &'a Message| Turn {
            role: message.role,
            content: match masker {
                None => Cow::Borrowed(message.content.as_str()),
                Some(masker) if message.role == Role::Tool => masker.mask_all(&message.content),
                Some(masker) => masker.mask(&message.content),
            },
            name: message.name.as_deref().map(hide),
            tool_calls: message.tool_calls.iter().map(call).collect(),
            tool_call_id: message.tool_call_id.as_deref().map(hide),
        };
        let tool = |function: &Function| {
            let function = Function { strict: false, ..function.clone() };
            hide_in(json!({"type": "function", "function": function}), &hide)
        };
        let tools = (!functions.is_empty()).then(|| functions.iter().map(tool).collect());
        Self { messages: messages.iter().map(turn).collect(), tools }
    }

    /// Whether every chat template can render it as it is.
    pub fn is_plain(&self) -> bool {
        let is_plain = |turn: &Turn| turn.role != Role::Tool && turn.tool_calls.is_empty() && turn.name.is_none();
        self.tools.is_none() && self.messages.iter().all(is_plain)
    }

    /// `messages` are those that it was made from.
    pub fn suited_to(mut self, manner: Manner, messages: &[Message]) -> Self {
        for turn in self.messages.iter_mut().filter(|turn| turn.role == Role::User && !manner.has_names) {
            if let Some(name) = turn.name.take() {
                turn.content = format!("{name}: {}", turn.content).into();
            }
        }
        match manner.dialect {
            None => self.spell_out(manner.has_system),
            Some(Dialect::Hermes) => {}
            Some(Dialect::Llama) => self.part_calls(),
            Some(Dialect::Mistral) => self.shorten_ids(messages),
        }
        self
    }

    /// Writes the functions, calls and results into ordinary messages, as a Hermes template would.
    fn spell_out(&mut self, has_system: bool) {
        let mut follows_result = false;
        for Turn { role, mut content, name, tool_calls, .. } in std::mem::take(&mut self.messages) {
            for call in tool_calls {
                let gap = if content.is_empty() { "" } else { "\n" };
                *content.to_mut() += &format!("{gap}<tool_call>\n{}\n</tool_call>", spaced_json(&call["function"]));
            }
            let result = || format!("<tool_response>\n{content}\n</tool_response>");
            match self.messages.last_mut().filter(|_| follows_result) {
                Some(results) if role == Role::Tool => *results.content.to_mut() += &format!("\n{}", result()),
                _ if role == Role::Tool => self.messages.push(Turn::new(Role::User, result().into())),
                _ => self.messages.push(Turn { name, ..Turn::new(role, content) }),
            }
            follows_result = role == Role::Tool;
        }
        let Some(tools) = self.tools.take() else { return };
        let lines: String = tools.iter().map(|tool| spaced_json(tool) + "\n").collect();
        let notice = format!("{BEFORE_TOOLS}{lines}{AFTER_TOOLS}");
        let role = if has_system { Role::System } else { Role::User };
        let host = self.messages.iter().position(|turn| turn.role == role).filter(|&place| place == 0 || !has_system);
        match host.map(|place| &mut self.messages[place].content) {
            Some(content) if has_system => *content = format!("{content}\n\n{notice}").into(),
            Some(content) => *content = format!("{notice}\n\n{content}").into(),
            None => self.messages.insert(0, Turn::new(role, notice.into())),
        }
    }

    /// Llama's templates refuse a message with more than one call.
    fn part_calls(&mut self) {
        for mut turn in std::mem::take(&mut self.messages) {
            let further = turn.tool_calls.split_off(turn.tool_calls.len().min(1));
            self.messages.push(turn);
            let alone = |call| Turn { tool_calls: vec![call], ..Turn::new(Role::Assistant, "".into()) };
            self.messages.extend(further.into_iter().map(alone));
        }
    }

    /// From the ids as they were given, so that the masked copy gets the same.
    fn shorten_ids(&mut self, messages: &[Message]) {
        let shorten = |id: &str| name_after(id.bytes().map(u64::from), MISTRAL_ID_LENGTH);
        for (turn, message) in self.messages.iter_mut().zip(messages) {
            turn.tool_call_id = message.tool_call_id.as_deref().map(shorten);
            for (call, given) in turn.tool_calls.iter_mut().zip(&message.tool_calls) {
                call["id"] = shorten(&given.id).into();
            }
        }
    }
}

impl<'a> Turn<'a> {
    fn new(role: Role, content: Cow<'a, str>) -> Self {
        Self { role, content, name: None, tool_calls: Vec::new(), tool_call_id: None }
    }
}

fn hide_in(value: Value, hide: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => hide(&text).into(),
        Value::Array(items) => items.into_iter().map(|item| hide_in(item, hide)).collect(),
        Value::Object(members) => members.into_iter().map(|(key, value)| (hide(&key), hide_in(value, hide))).collect(),
        other => other,
    }
}
