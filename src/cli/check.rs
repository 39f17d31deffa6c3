//! `fatwood check`

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;

use crate::cluster::catalog::{Catalog, CatalogError};
use crate::manifest::{KeyError, Manifest, ModelSource};
use crate::pipeline;

#[derive(clap::Args)]
pub struct Check {
    manifest: PathBuf,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let manifest = Manifest::read(&self.manifest)?;
        let empty = Catalog::default();
        let changes = pipeline::check(&manifest, &empty)?;
        for (name, model) in &manifest.models {
            if let ModelSource::Folder(folder) = &model.source {
                let refused = |error| CatalogError::from(KeyError::new(format!("models.{name}"), error));
                fatwood_engine::inspect(folder).map_err(refused)?;
            }
        }
        writeln!(stdout(), "{} is valid. On an empty node it makes:", self.manifest.display())?;
        Ok(empty.summarise(&changes).iter().try_for_each(|change| writeln!(stdout(), "{change}"))?)
    }
}
