//! Compiles schemas for one model, and keeps the latest few.

use std::collections::{HashMap, VecDeque};
use std::fmt::Display;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;

use llguidance::api::{ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, TokEnv};
use llguidance::{JsonCompileOptions, Matcher, ParserFactory};
use parking_lot::Mutex;
use serde_json::Value;

use super::vocabulary::Vocabulary;
use super::{JsonSchema, SchemaError};
use crate::text::Tokenizer;
use crate::types::TokenId;

const KEPT_MAX: usize = 16;
/// The compiler recurses once for each property of an object. Pages that it does not reach cost nothing.
const STACK_BYTES: usize = 64 << 20;
const LEXER_STATES_MAX: usize = 100_000;

/// Callers that bring the same new schema at once wait for one of them to compile it.
type Compiled = Arc<OnceLock<Result<Arc<Grammar>, SchemaError>>>;

pub struct Grammars {
    vocabulary: Vocabulary,
    /// Made for the first schema, since most models never see one.
    factory: OnceLock<Result<ParserFactory, SchemaError>>,
    /// The most recently used is first.
    kept: Mutex<VecDeque<(Source, Compiled)>>,
}

#[derive(Clone, PartialEq)]
enum Source {
    Schema(JsonSchema),
    /// In Lark's notation.
    Syntax(Arc<str>),
}

/// A parser at the start of an answer.
///
/// Its lexer is built as it is used, which is most of the cost of a mask. So the answers in one lane share a lexer.
pub struct Grammar {
    unused: Mutex<Matcher>,
    shared: Mutex<HashMap<Lane, Matcher>>,
}

/// Answers whose masks are worked out one after another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane(pub usize);

impl Grammars {
    /// `size` is the number of logits.
    pub fn new(tokenizer: Arc<Tokenizer>, size: usize, end_tokens: Vec<TokenId>) -> Self {
        Self {
            vocabulary: Vocabulary { tokenizer, size, end_tokens },
            factory: OnceLock::new(),
            kept: Mutex::default(),
        }
    }

    pub fn get(&self, schema: &JsonSchema) -> Result<Arc<Grammar>, SchemaError> {
        self.compiled(&Source::Schema(schema.clone()))
    }

    /// For a grammar in Lark's notation, whose schemas have been [`laid_out`].
    pub fn of_syntax(&self, syntax: &str) -> Result<Arc<Grammar>, SchemaError> {
        self.compiled(&Source::Syntax(syntax.into()))
    }

    fn compiled(&self, source: &Source) -> Result<Arc<Grammar>, SchemaError> {
        let factory = self.factory.get_or_init(|| factory(&self.vocabulary.trie()?)).as_ref().map_err(Clone::clone)?;
        let grammar = |matcher| Arc::new(Grammar { unused: Mutex::new(matcher), shared: Mutex::default() });
        self.entry(source).get_or_init(|| compile(factory, source).map(grammar)).clone()
    }

    fn entry(&self, source: &Source) -> Compiled {
        let mut kept = self.kept.lock();
        let known = kept.iter().position(|(known, _)| known == source).and_then(|place| kept.remove(place));
        kept.push_front(known.unwrap_or_else(|| (source.clone(), Compiled::default())));
        kept.truncate(KEPT_MAX);
        kept[0].1.clone()
    }
}

impl Grammar {
    pub(super) fn shared_parser(&self, lane: Lane) -> Matcher {
        self.shared.lock().entry(lane).or_insert_with(|| self.unused.lock().deep_clone()).clone()
    }

    /// For an answer whose shared lexer has failed, which is for good. Later answers share a new one.
    pub(super) fn own_parser(&self, lane: Lane) -> Matcher {
        self.shared.lock().remove(&lane);
        self.unused.lock().deep_clone()
    }
}

/// Compiles for a vocabulary with a token for each byte.
pub fn compile_for_bytes(schema: &JsonSchema) -> Result<(), SchemaError> {
    static FACTORY: LazyLock<Result<ParserFactory, SchemaError>> =
        LazyLock::new(|| factory(&ApproximateTokEnv::single_byte_env()));
    compile(FACTORY.as_ref().map_err(Clone::clone)?, &Source::Schema(schema.clone())).map(drop)
}

fn factory(tokens: &TokEnv) -> Result<ParserFactory, SchemaError> {
    let mut factory = ParserFactory::new_simple(tokens).map_err(|error| SchemaError::Vocabulary(reason(error)))?;
    // Its log and its verbose errors quote the answer.
    *factory.quiet().limits_mut() =
        ParserLimits { max_lexer_states: LEXER_STATES_MAX, verbose_errors: false, ..ParserLimits::default() };
    Ok(factory)
}

/// An error in Lark begins with a place in the grammar, and goes on to quote it. No user has written that.
fn brief(reason: String) -> String {
    let cause = reason.split_once("failed to compile JSON schema: ").map_or(reason.as_str(), |(_, cause)| cause);
    cause.split(" 1 | ").next().unwrap_or_default().to_owned()
}

fn compile(factory: &ParserFactory, source: &Source) -> Result<Matcher, SchemaError> {
    let work = || {
        let grammar = match source {
            Source::Schema(schema) => TopLevelGrammar::from_json_schema(laid_out(schema.to_value())),
            Source::Syntax(syntax) => TopLevelGrammar::from_lark(syntax.to_string()),
        };
        let parser = factory.create_parser(grammar).map_err(reason).map_err(brief)?;
        let mut matcher = Matcher::new(Ok(parser));
        // A schema that allows no first token shows only now.
        matcher.compute_mask().map_err(reason)?;
        Ok(matcher)
    };
    let compiled = thread::scope(|scope| {
        let compiler = thread::Builder::new().name("grammar".into()).stack_size(STACK_BYTES).spawn_scoped(scope, work);
        compiler.map_err(reason)?.join().unwrap_or_else(|_| Err("the compiler crashed".to_owned()))
    });
    compiled.map_err(SchemaError::Unsupported)
}

/// A schema with the compiler's options in it.
pub fn laid_out(mut document: Value) -> Value {
    // A model that favours whitespace would otherwise write nothing else.
    let layout = JsonCompileOptions {
        whitespace_flexible: false,
        item_separator: ", ?".into(),
        key_separator: ": ?".into(),
        coerce_one_of: true,
        ..JsonCompileOptions::default()
    };
    make_integers(&mut document);
    layout.apply_to(&mut document);
    document
}

/// To JSON Schema `5.0` is `5`, but the compiler takes only the latter for a length.
fn make_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_integers),
        Value::Object(members) => members.values_mut().for_each(make_integers),
        _ => {
            if let Some(whole) = value.as_f64().filter(|&number| f64::from(number as u32) == number) {
                *value = (whole as u32).into();
            }
        }
    }
}

/// One line, without the parser's state or backtrace.
pub(super) fn reason(error: impl Display) -> String {
    let message = error.to_string();
    let words = message.split("\n<").next().unwrap_or_default().split_whitespace();
    Vec::from_iter(words).join(" ").replace("NoExtensionBias", "no token can follow")
}
