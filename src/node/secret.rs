//! Passwords and keys that come from a file or a variable.

use std::fmt;
use std::path::Path;

use super::SettingsError;

/// Never empty.
#[derive(Clone, PartialEq)]
pub struct Secret(pub String);

impl Secret {
    pub fn read(path: &Path) -> Result<Secret, SettingsError> {
        let refusal = |reason: String| SettingsError::Secret { path: path.to_owned(), reason };
        let text = std::fs::read_to_string(path).map_err(|cause| refusal(cause.to_string()))?;
        Secret::in_text(&text).ok_or_else(|| refusal("its first line is empty".to_owned()))
    }

    pub fn in_variable(name: &str) -> Option<Secret> {
        Secret::in_text(&std::env::var(name).ok()?)
    }

    /// The first line, without its ending or a byte order mark.
    pub fn in_text(text: &str) -> Option<Secret> {
        text.trim_start_matches('\u{feff}')
            .lines()
            .next()
            .filter(|line| !line.is_empty())
            .map(|line| Secret(line.to_owned()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_the_same_however_its_file_was_saved() {
        for text in ["a b", "a b\n", "\u{feff}a b\r\n\r\n"] {
            assert_eq!(Secret::in_text(text).unwrap().0, "a b");
        }
    }
}
