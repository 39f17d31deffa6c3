//! `fatwood restore`

use std::io::{Write, stderr, stdout};
use std::path::PathBuf;

use anyhow::Result;

use crate::backup::Archive;
use crate::cluster::now_ms;
use crate::node::{self, Given};

#[derive(clap::Args)]
pub struct Restore {
    /// The folder that `fatwood backup` wrote, or the file in it
    source: PathBuf,

    /// An empty or new folder for the node [default: ./fatwood-data]
    #[arg(long, env = "FATWOOD_DATA", value_name = "DIR")]
    data: Option<PathBuf>,

    /// The node's config file, which may name its folder
    #[arg(long, env = "FATWOOD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Check every byte of the backup, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let archive = Archive::open(&self.source)?;
        if self.dry_run {
            let contents = archive.check()?.contents;
            return Ok(writeln!(stdout(), "The backup is whole. It has {contents}, as of {}.", contents.began())?);
        }
        let data = Given::data_folder(self.data, self.config.as_deref())?;
        let (contents, data) = (node::restore(archive, &data)?.contents, data.display());
        writeln!(stdout(), "Restored {contents}, as of {}.", contents.began())?;
        let outlived = Vec::from_iter(contents.outlived(now_ms()).iter().map(ToString::to_string));
        if !outlived.is_empty() {
            let _ = writeln!(
                stderr(),
                "warning: the backup is older than the retention of {}, so the node will delete those records. To keep \
                 them, start it with --apply and a manifest that only gives those topics a longer retention.",
                outlived.join(", ")
            );
        }
        let config = self.config.map(|file| format!(" --config {}", file.display())).unwrap_or_default();
        Ok(writeln!(stdout(), "Start the node with `fatwood serve{config} --data {data}`.")?)
    }
}
