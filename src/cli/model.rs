//! `fatwood model`

use std::io::{Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use crate::manifest::is_url;
use crate::models::Hub;

#[derive(clap::Subcommand)]
pub enum Model {
    /// Download a model into a plain folder, to carry to a box that has no network
    Pull(Pull),
}

#[derive(clap::Args)]
pub struct Pull {
    /// The model's hub id, such as sentence-transformers/all-MiniLM-L6-v2
    id: String,

    /// The same as --to
    #[arg(value_name = "DIR", conflicts_with = "to")]
    folder: Option<PathBuf>,

    /// A new or empty folder, or one that an earlier pull of this model used [default: the model's name]
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,

    /// A branch, a tag or a commit [default: main]
    #[arg(long)]
    revision: Option<String>,
}

impl Model {
    pub fn run(self) -> Result<()> {
        let Model::Pull(Pull { id, folder, to, revision }) = self;
        ensure!(!is_url(&id), "pull takes a hub id like owner/name. A model with an endpoint has no files to pull.");
        let name = id.rsplit('/').next().unwrap_or_default();
        let folder = std::path::absolute(to.or(folder).unwrap_or_else(|| Path::new(".").join(name)))?;
        let announce = |file: &str, bytes| drop(writeln!(stderr(), "Fetching {file} ({})", ByteSize(bytes)));
        let pulled = Hub::from_env().pull(&id, revision.as_deref(), &folder, announce)?;

        let (size, state) = (ByteSize(pulled.bytes), if pulled.was_whole { "was already" } else { "is" });
        // As comments, so that the output can be appended to a manifest.
        let mut output = stdout().lock();
        writeln!(output, "# {id} at commit {:.8} {state} in this folder ({size}).", pulled.commit)?;
        writeln!(output, "# Its results get a version that starts with {:.8}.", pulled.digest)?;
        writeln!(output, "[models.{}]", name.to_lowercase().replace('.', "-"))?;
        Ok(writeln!(output, "source = {}", toml::Value::from(folder.display().to_string()))?)
    }
}
