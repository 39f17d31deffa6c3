//! The optional files that sit beside a model's weights.

use std::path::Path;
use std::{fs, io};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::load_error::LoadError;

/// The parts of `tokenizer_config.json` that matter here.
#[derive(Default, Deserialize)]
pub struct TokenizerConfig {
    pub chat_template: Option<ChatTemplates>,
    /// A float, because "no limit" is written as 10^30.
    model_max_length: Option<f64>,
    pub do_lower_case: Option<bool>,
    pub strip_accents: Option<bool>,
    pub tokenize_chinese_chars: Option<bool>,
    pub bos_token: Option<TokenName>,
    pub eos_token: Option<TokenName>,
    pub unk_token: Option<TokenName>,
    pub pad_token: Option<TokenName>,
    pub cls_token: Option<TokenName>,
    pub sep_token: Option<TokenName>,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum ChatTemplates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
pub struct NamedTemplate {
    name: String,
    template: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum TokenName {
    Plain(String),
    Described { content: String },
}

impl TokenizerConfig {
    pub const FILE: &str = "tokenizer_config.json";

    pub fn load(folder: &Path) -> Result<Self, LoadError> {
        Ok(read_json_if_present(&folder.join(Self::FILE))?.unwrap_or_default())
    }

    /// Where newer versions of sentence-transformers keep an embedder's limit.
    pub fn tokens_max(&self) -> usize {
        self.model_max_length.map_or(usize::MAX, |length| length as usize)
    }

    pub fn default_chat_template(&self) -> Option<&str> {
        match self.chat_template.as_ref()? {
            ChatTemplates::One(template) => Some(template),
            ChatTemplates::Named(all) => Some(&all.iter().find(|named| named.name == "default")?.template),
        }
    }
}

impl TokenName {
    pub fn as_str(&self) -> &str {
        let (Self::Plain(content) | Self::Described { content }) = self;
        content
    }
}

pub fn read_if_present(path: &Path) -> Result<Option<String>, LoadError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(LoadError::Read { path: path.to_owned(), error }),
    }
}

pub fn read_json_if_present<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, LoadError> {
    read_if_present(path)?.map(|text| serde_json::from_str(&text).map_err(|error| invalid(path, error))).transpose()
}

pub fn invalid(path: &Path, reason: impl ToString) -> LoadError {
    LoadError::Invalid { path: path.to_owned(), reason: reason.to_string() }
}
