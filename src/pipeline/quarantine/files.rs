//! The folder that outlives a crash. A clean stop removes it.
//!
//! Nothing is synced: the kernel keeps what a process wrote, and a power cut that loses it was no record's doing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::case::Case;
use crate::partition::Source;

const FOLDER: &str = "crashes";

pub struct Files(PathBuf);

impl Files {
    /// Also gives the cases as the last process left them, unless it stopped cleanly.
    pub fn open(data: &Path) -> (Files, Option<BTreeMap<Source, Case>>) {
        let files = Files(data.join(FOLDER));
        let read = |entry: fs::DirEntry| {
            let path = Some(entry.path()).filter(|path| path.extension().is_some_and(|it| it == "json"))?;
            serde_json::from_slice::<(Source, Case)>(&fs::read(path).ok()?).ok()
        };
        let cases = fs::read_dir(&files.0).ok().map(|entries| entries.flatten().filter_map(read).collect());
        files.report(fs::create_dir_all(&files.0));
        (files, cases)
    }

    pub fn save(&self, source: Source, case: &Case) {
        let path = self.0.join(format!("{}-{}.json", source.pipeline, source.input));
        let (draft, bytes) = (path.with_extension("new"), serde_json::to_vec(&(source, case)));
        let bytes = bytes.expect("a case has only string keys");
        self.report(fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path)));
    }

    pub fn remove(self) {
        self.report(fs::remove_dir_all(&self.0));
    }

    /// Pipelines run without it.
    fn report(&self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            tracing::warn!("crashes may be miscounted: cannot write {}: {error}", self.0.display());
        }
    }
}
