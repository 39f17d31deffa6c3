//! A pipeline's `output_schema`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use fatwood_engine::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::document::read_text;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected the path of a JSON Schema file, or a table that holds the schema")]
pub enum OutputSchema {
    /// Only until its manifest has been read. No node opens a file that a request names.
    File(PathBuf),
    Inline(Arc<Map<String, Value>>),
}

impl OutputSchema {
    /// Puts a file's contents in the place of its path, which is relative to `folder`.
    pub(super) fn inline(&mut self, folder: &Path) -> Result<(), String> {
        let OutputSchema::File(path) = self else { return Ok(()) };
        let path: PathBuf = folder.join(path).components().collect();
        let text = read_text(&path).map_err(|error| error.to_string())?;
        let document: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("{} is not JSON: {error}", path.display()))?;
        JsonSchema::new(&document).map_err(|error| format!("{}: {error}", path.display()))?;
        *self = OutputSchema::Inline(Arc::new(document.as_object().cloned().unwrap_or_default()));
        Ok(())
    }

    pub fn checked(&self) -> Result<JsonSchema, String> {
        match self {
            OutputSchema::File(_) => Err("a node reads no path; send the schema itself, as an object".to_owned()),
            OutputSchema::Inline(keywords) => {
                JsonSchema::new(&Value::Object(Map::clone(keywords))).map_err(|error| error.to_string())
            }
        }
    }
}

/// The order of properties is the order in which they are generated, so another order is a change.
impl PartialEq for OutputSchema {
    fn eq(&self, other: &OutputSchema) -> bool {
        matches!((self, other), (OutputSchema::Inline(ours), OutputSchema::Inline(theirs)) if Arc::ptr_eq(ours, theirs))
            || serde_json::to_string(self).ok() == serde_json::to_string(other).ok()
    }
}
