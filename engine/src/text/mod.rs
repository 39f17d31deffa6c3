//! Text on its way into a model and out of it.

mod answer;
mod chat_template;
mod files;
mod plain_words;
mod prompt;
mod spelling;
mod tokenizer;
mod word_piece;

pub use answer::{Answer, Ending};
pub use chat_template::{ChatTemplate, spaced_json};
pub use files::{TokenizerConfig, read_json_if_present};
pub use prompt::Masker;
pub use tokenizer::{Head, Tokenizer};

#[cfg(test)]
pub mod fixture;
#[cfg(test)]
mod tests;
