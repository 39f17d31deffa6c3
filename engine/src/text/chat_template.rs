//! Renders a conversation with the model's Jinja template, in the dialect that `transformers` gives it.

use std::io;
use std::path::Path;
use std::sync::OnceLock;

use jiff::Timestamp;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind, Value, context};
use serde::Serialize;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use super::files::{TokenizerConfig, invalid, read_if_present};
use super::prompt::Prompt;
use super::tokenizer::Tokenizer;
use crate::load_error::LoadError;
use crate::request::{Message, RequestError};
use crate::tools::{Conversation, Dialect, Function, Manner, Tools};

const NAME: &str = "chat_template";
/// Instructions for one rendering. Real templates take about a hundred a message.
const FUEL: u64 = 10_000_000;
const INDENT_MAX: usize = 16;

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// Found out for the first conversation that has more than plain messages.
    manner: OnceLock<Manner>,
}

impl ChatTemplate {
    pub fn load(folder: &Path, config: &TokenizerConfig) -> Result<Option<Self>, LoadError> {
        let own_file = folder.join("chat_template.jinja");
        let (source, path) = match (read_if_present(&own_file)?, config.default_chat_template()) {
            (Some(source), _) => (source, own_file),
            (None, Some(source)) => (source.to_owned(), folder.join(TokenizerConfig::FILE)),
            (None, None) => return Ok(None),
        };
        Self::compile(&source, config).map(Some).map_err(|error| invalid(&path, error))
    }

    fn compile(source: &str, config: &TokenizerConfig) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_fuel(Some(FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", to_json);
        // Templates ask this of `tools`, and Python's `None` is not.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("raise_exception", |message: String| Err::<Value, _>(failure(message)));
        for (variable, token) in [
            ("bos_token", &config.bos_token),
            ("eos_token", &config.eos_token),
            ("unk_token", &config.unk_token),
            ("pad_token", &config.pad_token),
        ] {
            if let Some(token) = token {
                environment.add_global(variable, token.as_str().to_owned());
            }
        }
        environment.add_template_owned(NAME, without_generation_tags(source))?;
        Ok(Self { environment, manner: OnceLock::new() })
    }

    /// How the model is to write its calls, and the tools as it is offered them. One that was never taught to call
    /// would repeat a forced call until it ran out of tokens, so it may make only one.
    pub fn offer(&self, tools: &Tools) -> (Dialect, Tools) {
        match self.manner().dialect {
            Some(dialect) => (dialect, tools.clone()),
            None => (Dialect::Hermes, Tools { parallel: tools.parallel && !tools.is_forced(), ..tools.clone() }),
        }
    }

    /// The prompt that asks for the assistant's next turn, in which it may call these `functions`.
    pub fn render(
        &self,
        messages: &[Message],
        functions: &[Function],
        tokenizer: &Tokenizer,
    ) -> Result<Prompt<'static>, RequestError> {
        let now = Timestamp::now();
        let [real, masked] = [None, Some(tokenizer.masker())].map(|masker| {
            let conversation = Conversation::new(messages, functions, masker);
            if conversation.is_plain() { conversation } else { conversation.suited_to(self.manner(), messages) }
        });
        let text = self.render_at(&real, now)?;
        if !functions.iter().all(|function| text.contains(&function.name)) {
            return Err(RequestError::ChatTemplate("it leaves the tools out; add a message from the user".into()));
        }
        let masked = if real == masked { text.clone() } else { self.render_at(&masked, now)? };
        Prompt::aligned(text, masked)
            .ok_or_else(|| RequestError::ChatTemplate("it acts on markup in their text; remove the markup".into()))
    }

    fn manner(&self) -> Manner {
        *self.manner.get_or_init(|| Manner::of(|trial| self.render_at(trial, Timestamp::now()).unwrap_or_default()))
    }

    fn render_at(&self, conversation: &Conversation, now: Timestamp) -> Result<String, RequestError> {
        let strftime_now = move |format: String| jiff::fmt::strtime::format(format, now).map_err(failure);
        let variables = context! {
            messages => Value::from(Serde(&conversation.messages)),
            add_generation_prompt => true,
            tools => Value::from(Serde(&conversation.tools)),
            documents => Value::from(()),
            strftime_now => Value::from_function(strftime_now),
        };
        let rendered = self.environment.get_template(NAME).and_then(|template| template.render(variables));
        rendered.map_err(|error| RequestError::ChatTemplate(error.to_string()))
    }
}

/// `{% generation %}` marks the assistant's text for training, and renders as its body.
fn without_generation_tags(source: &str) -> String {
    let replace = |tag: &str| match tag.split("%}").next().map(|name| name.trim_matches(['-', '+', ' '])) {
        Some(name @ "generation") => tag.replacen(name, "if true", 1),
        Some(name @ "endgeneration") => tag.replacen(name, "endif", 1),
        _ => tag.to_owned(),
    };
    source.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}

/// Python's `json.dumps`. Jinja's own filter escapes HTML, which the model never saw in training.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(failure("tojson does not support ensure_ascii=true"));
    }
    options.assert_all_used()?;
    let mut json = Vec::new();
    let written = match indent {
        None => value.serialize(&mut Serializer::with_formatter(&mut json, Spaced)),
        Some(width) => {
            let pretty = PrettyFormatter::with_indent(&[b' '; INDENT_MAX][..width.min(INDENT_MAX)]);
            value.serialize(&mut Serializer::with_formatter(&mut json, pretty))
        }
    };
    written.map_err(failure)?;
    String::from_utf8(json).map_err(failure)
}

/// As `tojson` writes it.
pub fn spaced_json(value: &serde_json::Value) -> String {
    let mut json = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut json, Spaced)).expect("a value has only string keys");
    String::from_utf8(json).expect("JSON is text")
}

/// JSON on one line, with a space after each comma and colon.
struct Spaced;

impl Formatter for Spaced {
    fn begin_array_value<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        writer.write_all(if first { b"" } else { b", " })
    }

    fn begin_object_key<W: ?Sized + io::Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(writer, first)
    }

    fn begin_object_value<W: ?Sized + io::Write>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(b": ")
    }
}

fn failure(reason: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}
