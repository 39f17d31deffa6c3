//! Reads a TOML file into a typed value, with errors that give the file, the line and the key.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::Suggestion;

pub const DOCUMENT_BYTES_MAX: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is over the limit of {} MiB", path.display(), DOCUMENT_BYTES_MAX >> 20)]
    TooLarge { path: PathBuf },
    #[error("{}:{line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
}

impl DocumentError {
    pub(super) fn unreadable(path: &Path, cause: io::Error) -> DocumentError {
        DocumentError::Unreadable { path: path.to_owned(), cause }
    }
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, DocumentError> {
    let mut text = String::new();
    let length = File::open(path)
        .and_then(|file| file.take(DOCUMENT_BYTES_MAX + 1).read_to_string(&mut text))
        .map_err(|cause| DocumentError::unreadable(path, cause))?;
    if length as u64 > DOCUMENT_BYTES_MAX {
        return Err(DocumentError::TooLarge { path: path.to_owned() });
    }
    // A prompt written over several lines must be the same prompt whichever editor saved it.
    let text = text.replace("\r\n", "\n");
    let invalid = |error: &toml::de::Error, problem: String| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        DocumentError::Invalid { path: path.to_owned(), line, problem }
    };
    let document =
        toml::Deserializer::parse(&text).map_err(|error| invalid(&error, format!("not TOML: {}", error.message())))?;
    serde_path_to_error::deserialize(document)
        .map_err(|error| invalid(error.inner(), format!("{}: {}", error.path(), reword(error.inner().message()))))
}

/// Puts serde's complaints in a manifest's terms. It quotes the unknown word first, then the known ones.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(given) = quoted.next() else { return message.to_owned() };
    let known: Vec<&str> = quoted.collect();
    let help = match Suggestion::among(given, known.iter().copied()) {
        near if near.is_some() => near.to_string(),
        _ => format!("; expected one of {}", known.join(", ")),
    };
    match message.split(" `").next() {
        Some("unknown field") => format!("unknown key{help}"),
        Some("unknown variant") => format!("unknown value {given:?}{help}"),
        Some("missing field") => format!("the key {given:?} is missing"),
        _ => message.to_owned(),
    }
}
