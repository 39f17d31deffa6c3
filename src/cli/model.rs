//! `fatwood model`

use std::fs::{self, File};
use std::io::{self, Read, Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use bytesize::ByteSize;
use fatwood_engine::adapter::Adapter;

use super::remote::{Remote, in_path};
use crate::http::AdapterListing;
use crate::manifest::{Name, is_url};
use crate::models::{Hub, Item, Layout};

#[derive(clap::Subcommand)]
pub enum Model {
    /// Download a model or an adapter into a plain folder, to carry to a box that has no network
    Pull(Pull),
    /// Write a node's adapter, such as a tuned one, to a folder that PEFT loads
    Save(Save),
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

#[derive(clap::Args)]
pub struct Save {
    /// A model that is an adapter, such as support.v2
    name: Name,

    /// A new or empty folder on this machine
    folder: PathBuf,

    #[command(flatten)]
    remote: Remote,
}

impl Model {
    pub fn run(self) -> Result<()> {
        match self {
            Model::Pull(pull) => pull.run(),
            Model::Save(save) => save.run(),
        }
    }
}

impl Pull {
    fn run(self) -> Result<()> {
        let Pull { id, folder, to, revision } = self;
        ensure!(!is_url(&id), "pull takes a hub id like owner/name. A model with an endpoint has no files to pull.");
        let folder = std::path::absolute(to.or(folder).unwrap_or_else(|| Path::new(".").join(last_part(&id))))?;
        let announce = |file: &str, bytes| drop(writeln!(stderr(), "Fetching {file} ({})", ByteSize(bytes)));
        let pulled = Hub::from_env().pull(&id, revision.as_deref(), &folder, announce)?;

        let (size, state) = (ByteSize(pulled.bytes), if pulled.was_whole { "was already" } else { "is" });
        let (name, path) = (name_for(&id), toml::Value::from(folder.display().to_string()));
        // As comments, so that the output can be appended to a manifest.
        let mut output = stdout().lock();
        writeln!(output, "# {id} at commit {:.8} {state} in this folder ({size}).", pulled.commit)?;
        if pulled.layout == Layout::Whole {
            writeln!(output, "# Its results get a version that starts with {:.8}.", pulled.digest)?;
            return Ok(writeln!(output, "[models.{name}]\nsource = {path}")?);
        }
        let trained_on = Adapter::read(&folder)?.base.filter(|base| !base.is_empty());
        match &trained_on {
            Some(base) => writeln!(output, "# It is an adapter for {base:?}, which must be declared too.")?,
            None => writeln!(output, "# It is an adapter that does not say for which model. Name that as its base.")?,
        }
        writeln!(output, "# Its results get a version with +{:.8} in it.", pulled.digest)?;
        let base = toml::Value::from(name_for(trained_on.as_deref().unwrap_or("base")));
        Ok(writeln!(output, "[models.{name}]\nbase = {base}\nadapter = {path}")?)
    }
}

impl Save {
    fn run(self) -> Result<()> {
        let (name, folder, route) = (&self.name, self.folder.display(), format!("models/{}/adapter", self.name));
        let is_vacant = fs::read_dir(&self.folder).map_or(true, |mut entries| entries.next().is_none());
        ensure!(is_vacant, "{folder} is not empty; choose a new or empty folder");
        let AdapterListing { base, mut files, .. } = self.remote.get(&route)?;
        ensure!(files.iter().all(Item::has_legal_name), "the node lists a file that no adapter has");
        fs::create_dir_all(&self.folder).map_err(|error| anyhow!("cannot make {folder}: {error}"))?;
        // Nothing loads a folder without its configuration, so that comes last.
        files.sort_by_key(|item| item.name == Layout::Adapter.config_file());
        for item in &files {
            let path = self.folder.join(&item.name);
            let mut body = self.remote.file(&format!("{route}/{}", in_path(&item.name)))?.take(item.bytes);
            let written = File::create(&path).and_then(|mut file| io::copy(&mut body, &mut file).and(file.sync_all()));
            written.map_err(|error| anyhow!("cannot save {}: {error}", path.display()))?;
            ensure!(item.is_in(&self.folder), "{} changed on its way; empty {folder}, and try again", item.name);
        }
        let size = ByteSize(files.iter().map(|item| item.bytes).sum());
        let weights = format!("{} at revision {:.8}", base.source, base.revision);
        Ok(writeln!(stdout(), "Saved the adapter of {name} to {folder} ({size}). Its base is {weights}.")?)
    }
}

fn last_part(id: &str) -> &str {
    id.rsplit('/').next().unwrap_or_default()
}

fn name_for(id: &str) -> String {
    last_part(id).to_lowercase().replace('.', "-")
}
