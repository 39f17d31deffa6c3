//! Reads a TOML file into a typed value, with errors that give the file, the line and the key.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{KeyError, Suggestion};

pub const DOCUMENT_BYTES_MAX: u64 = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is over the limit of {} MiB", path.display(), DOCUMENT_BYTES_MAX >> 20)]
    TooLarge { path: PathBuf },
    #[error("{}:{line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
    /// The fault is in a file that the key names.
    #[error(transparent)]
    Named(#[from] KeyError),
}

impl DocumentError {
    pub(super) fn unreadable(path: &Path, cause: io::Error) -> DocumentError {
        DocumentError::Unreadable { path: path.to_owned(), cause }
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, DocumentError> {
    let mut text = String::new();
    let length = File::open(path)
        .and_then(|file| file.take(DOCUMENT_BYTES_MAX + 1).read_to_string(&mut text))
        .map_err(|cause| DocumentError::unreadable(path, cause))?;
    if length as u64 > DOCUMENT_BYTES_MAX {
        return Err(DocumentError::TooLarge { path: path.to_owned() });
    }
    Ok(text)
}

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T, DocumentError> {
    // A prompt written over several lines must be the same prompt whichever editor saved it.
    let text = read_text(path)?.replace("\r\n", "\n");
    let invalid = |error: &toml::de::Error, problem: String| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start.min(text.len()))];
        let line = 1 + before.iter().filter(|&&byte| byte == b'\n').count();
        DocumentError::Invalid { path: path.to_owned(), line, problem }
    };
    let document = toml::Deserializer::parse(&text).map_err(|error| {
        let line = text.get(error.span().map_or(0, |span| span.start)..).and_then(|rest| rest.lines().next());
        let hint =
            if line.is_some_and(|line| line.contains('\u{a0}')) { " (the line has a no-break space)" } else { "" };
        invalid(&error, format!("not TOML: {}{hint}", error.message()))
    })?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let path = error.path().to_string();
        let is_header = text.contains(&format!("[{path}]")) && error.path().iter().len() > 2;
        let hint = if is_header { "; a name with a dot needs quotes" } else { "" };
        invalid(error.inner(), format!("{path}: {}{hint}", reword(error.inner().message())))
    })
}

/// Puts serde's complaints in a manifest's terms. It quotes the unknown word first, then the known ones.
fn reword(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let Some(given) = quoted.next() else { return without_type_names(message) };
    let known: Vec<&str> = quoted.collect();
    let help = match Suggestion::among(given, known.iter().copied()) {
        near if near.is_some() => near.to_string(),
        _ => format!("; expected one of {}", known.join(", ")),
    };
    match message.split(" `").next() {
        Some("unknown field") => format!("unknown key{help}"),
        Some("unknown variant") => format!("unknown value {given:?}{help}"),
        Some("missing field") => format!("the key {given:?} is missing"),
        _ => without_type_names(message),
    }
}

/// Says what a number must be, where serde names its type in Rust.
pub fn without_type_names(message: &str) -> String {
    let meanings = [
        ("u32", "a whole number from 0 to 4294967295"),
        ("u64", "a whole number from 0"),
        ("usize", "a whole number from 0"),
        ("f64", "a number"),
    ];
    let reworded = |(name, meaning)| Some(format!("{}{meaning}", message.strip_suffix(name)?));
    meanings.into_iter().find_map(reworded).unwrap_or_else(|| message.to_owned())
}
