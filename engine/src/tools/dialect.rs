//! The ways in which models write calls.

use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand_chacha::ChaCha8Rng;

pub const HERMES_CLOSER: &str = "</tool_call>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Qwen's too: `<tool_call>{"name": …, "arguments": …}</tool_call>`, anywhere in the text.
    Hermes,
    /// Llama 3's: the whole answer is `{"name": …, "parameters": …}`.
    Llama,
    /// `[TOOL_CALLS][{"name": …, "arguments": …}]`
    Mistral,
}

impl Dialect {
    /// What the calls begin with.
    pub fn opener(self) -> &'static str {
        match self {
            Self::Hermes => "<tool_call>",
            Self::Llama => "{",
            Self::Mistral => "[TOOL_CALLS]",
        }
    }

    pub fn arguments_key(self) -> &'static str {
        if self == Self::Llama { "parameters" } else { "arguments" }
    }

    /// The one in which a prompt has a call of the function `name`.
    pub fn of(prompt: &str, name: &str) -> Option<Self> {
        let packed = prompt.replace(char::is_whitespace, "");
        [(Self::Hermes, "<tool_call>"), (Self::Mistral, "[TOOL_CALLS]["), (Self::Llama, "")]
            .into_iter()
            .find(|(dialect, lead)| {
                packed.contains(&format!(r#"{lead}{{"name":"{name}","{}":{{"#, dialect.arguments_key()))
            })
            .map(|(dialect, _)| dialect)
    }
}

/// Letters and digits that follow from `source`, on every machine.
pub fn name_after(source: impl IntoIterator<Item = u64>, length: usize) -> String {
    // FNV-1a, a word at a time.
    let hash =
        source.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash: u64, word| (hash ^ word).wrapping_mul(0x100_0000_01b3));
    Alphanumeric.sample_string(&mut ChaCha8Rng::seed_from_u64(hash), length)
}
