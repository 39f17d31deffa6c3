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
        let effect = if changes.is_empty() { "It declares nothing." } else { "On an empty node it makes:" };
        writeln!(stdout(), "{} is valid. {effect}", self.manifest.display())?;
        Ok(empty.summarise(&changes).iter().try_for_each(|change| writeln!(stdout(), "{change}"))?)
    }
}
