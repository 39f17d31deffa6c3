//! `fatwood export`

use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, BufWriter, Write, stderr, stdout};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;

use super::moment::Moment;
use super::remote::{Remote, in_path};
use crate::http::ExportEnding;
use crate::learning::export::{Format, Prompts, Summary};
use crate::manifest::{Name, TuneSpec};

#[derive(clap::Args)]
pub struct Export {
    pipeline: Name,

    /// What to write
    #[arg(long)]
    format: Format,

    /// Write this file, whole or not at all, in place of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Only results written since then: a time in RFC 3339, a date in UTC, or how long ago, such as 7d
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,

    /// Only results written before then
    #[arg(long, value_name = "TIME")]
    to: Option<Moment>,

    /// Only results with this version, or from the model of this name
    #[arg(long)]
    version: Option<String>,

    /// Only results with this score or more. For sft the default is 0.8, and a correction counts whatever its score.
    #[arg(long, value_name = "SCORE")]
    min_score: Option<f64>,

    /// Only results with this score or less
    #[arg(long, value_name = "SCORE")]
    max_score: Option<f64>,

    /// Only this kind of prompt, where a pipeline has had both
    #[arg(long)]
    prompts: Option<Prompts>,

    #[command(flatten)]
    node: Remote,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let summary = match self.output.as_deref().filter(|path| *path != Path::new("-")) {
            None => self.copy_to(stdout().lock())?,
            // A pipe or a device cannot be replaced.
            Some(path) if path.metadata().is_ok_and(|it| !it.is_file()) => {
                self.copy_to(File::create(path).map_err(unwritable(path))?)?
            }
            Some(path) => self.replace(&fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()))?,
        };
        let _ = writeln!(stderr(), "{}", self.account(&summary).join("\n"));
        Ok(())
    }

    fn replace(&self, path: &Path) -> Result<Summary> {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let permissions = path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let draft = tempfile::Builder::new().prefix(".fatwood-export-").permissions(permissions).tempfile_in(folder);
        let draft = draft.map_err(unwritable(path))?;
        let summary = self.copy_to(draft.as_file())?;
        draft.as_file().sync_all().and_then(|()| Ok(draft.persist(path)?)).map_err(unwritable(path))?;
        Ok(summary)
    }

    /// Writes only whole lines, and fails unless the node has said that they were all.
    fn copy_to(&self, output: impl Write) -> Result<Summary> {
        let (mut body, mut output) = (BufReader::new(self.node.file(&self.route())?), BufWriter::new(output));
        let mut next_line = || {
            let mut line = Vec::new();
            match body.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => Ok(line),
                _ => Err(anyhow!("the export is incomplete: the connection to the node broke off")),
            }
        };
        loop {
            match next_line()? {
                line if line == b"\n" => break output.flush()?,
                line => output.write_all(&line)?,
            }
        }
        match serde_json::from_slice(&next_line()?)? {
            ExportEnding::Complete(summary) => Ok(summary),
            ExportEnding::Failed(reason) => bail!("the export is incomplete: {reason}"),
        }
    }

    fn route(&self) -> String {
        let options = [
            ("format", word(self.format)),
            ("from_ms", self.from.map(|from| from.0.to_string())),
            ("to_ms", self.to.map(|to| to.0.to_string())),
            ("version", self.version.clone()),
            ("min_score", self.min_score.map(|score| score.to_string())),
            ("max_score", self.max_score.map(|score| score.to_string())),
            ("prompts", self.prompts.and_then(word)),
        ];
        let given = options.into_iter().filter_map(|(name, value)| Some(format!("&{name}={}", in_path(&value?))));
        format!("pipelines/{}/export?summary=true{}", self.pipeline, String::from_iter(given))
    }

    fn account(&self, summary: &Summary) -> Vec<String> {
        let &Summary { rows, chats, raw_prompts, unselected, unsuitable, incomplete, waiting, held_back } = summary;
        let is_bounded = self.min_score.or(self.max_score).is_some();
        let lacking = match self.format {
            Format::Sft => {
                let least = self.min_score.unwrap_or_else(|| TuneSpec::default().min_score());
                format!("no correction, and no score from {least} to {}", self.max_score.unwrap_or(1.0))
            }
            Format::Dpo if is_bounded => {
                "no correction that differs from the answer, or no score within the bounds".to_owned()
            }
            Format::Dpo => "no correction that differs from the answer".to_owned(),
            Format::Kto | Format::Jsonl if is_bounded => "no score within the bounds".to_owned(),
            Format::Kto | Format::Jsonl => "neither a score nor a correction".to_owned(),
        };
        let reasons = [
            (unselected, "another time, version or kind of prompt"),
            (unsuitable, lacking.as_str()),
            (incomplete, "no request, no text or label, or with tools; see the pipeline's `include`"),
        ];
        let mut lines = vec![format!("Exported {}.", some(rows, "row"))];
        let reasons = reasons.into_iter().filter(|&(count, _)| count > 0);
        lines.extend(reasons.map(|(count, reason)| format!("Left out {} with {reason}.", some(count, "result"))));
        if rows == 0 && lines.len() == 1 {
            let lack = match (self.format, self.from) {
                (Format::Jsonl, None) => "no results",
                (Format::Jsonl, Some(_)) => "no results since then",
                _ => "no results with feedback",
            };
            lines.push(format!("Pipeline {} has {lack}.", self.pipeline));
        }
        if waiting > 0 {
            lines.push(format!("Not joined yet, and so not used: {} of feedback.", some(waiting, "piece")));
        }
        if held_back > 0 {
            lines
                .push(format!("warning: an open transaction kept up to {} from being read", some(held_back, "result")));
        }
        if chats > 0 && raw_prompts > 0 {
            lines.push("warning: TRL cannot read chats and raw prompts from one file; choose with --prompts".into());
        }
        lines
    }
}

fn word(value: impl ValueEnum) -> Option<String> {
    value.to_possible_value().map(|value| value.get_name().to_owned())
}

fn some(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn unwritable(path: &Path) -> impl Fn(std::io::Error) -> anyhow::Error {
    move |error| anyhow!("cannot write {}: {error}", path.display())
}
