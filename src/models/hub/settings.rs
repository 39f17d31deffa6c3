//! The hub's settings, from the variables that Hugging Face's own tools read.

use std::path::PathBuf;
use std::time::Duration;

const ENDPOINT_DEFAULT: &str = "https://huggingface.co";
const STALL_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);

/// Not `Debug`, so that the token cannot reach a log.
pub struct Settings {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
    pub offline: bool,
    /// How long the hub may send nothing.
    pub stall_timeout: Duration,
}

impl Settings {
    /// An empty variable counts as unset.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> Settings {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let user_home = std::env::home_dir().unwrap_or_default();
        // A shell leaves `~` alone in quotes and in a service's settings, and Python's library expands it.
        let path = |name| {
            variable(name).map(|path| path.strip_prefix("~/").map_or(PathBuf::from(&path), |rest| user_home.join(rest)))
        };
        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| user_home.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(home.join("token")).ok());
        let stall_seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse::<u32>().ok());
        Settings {
            endpoint: variable("HF_ENDPOINT").as_deref().unwrap_or(ENDPOINT_DEFAULT).trim_end_matches('/').to_owned(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            offline: variable("HF_HUB_OFFLINE")
                .is_some_and(|value| matches!(value.to_ascii_lowercase().as_str(), "1" | "on" | "yes" | "true")),
            stall_timeout: stall_seconds.map_or(STALL_TIMEOUT_DEFAULT, |seconds| Duration::from_secs(seconds.into())),
        }
    }
}
