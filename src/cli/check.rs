//! `fatwood check`

use std::io::{Write, stderr, stdout};
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::cluster::catalog::{Catalog, CatalogError, Change};
use crate::manifest::{KeyError, Manifest, ModelSource};
use crate::models::Layout;
use crate::node::Given;
use crate::{pipeline, tls};

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Check {
    /// A manifest, which is checked as if for an empty node
    manifest: Option<PathBuf>,

    /// A node's config file, which is checked with the manifest that it names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Check {
    pub fn run(self) -> Result<()> {
        self.config.as_deref().map_or(Ok(()), check_config)?;
        self.manifest.as_deref().map_or(Ok(()), check_manifest)
    }
}

fn check_manifest(path: &Path) -> Result<()> {
    let changes = plan_for_empty_node(&Manifest::read(path)?)?;
    let effect = if changes.is_empty() { "It declares nothing." } else { "On an empty node it makes:" };
    writeln!(stdout(), "{} is valid. {effect}", path.display())?;
    Ok(Catalog::default().summarise(&changes).iter().try_for_each(|change| writeln!(stdout(), "{change}"))?)
}

/// This comes before a reload, so it must not refuse what the running node would take. That node may have models that
/// the manifest only uses, and peers with the files that this box lacks.
fn check_config(path: &Path) -> Result<()> {
    let settings = Given::from_environment(path)?.resolve()?;
    settings.admission.check_ahead(&settings.data, settings.join.is_some())?;
    settings.tls.as_ref().map_or(Ok(()), tls::Files::check)?;
    let manifest = settings.manifest()?;
    pipeline::check_recipes(&manifest)?;
    if let Err(error) = plan_for_empty_node(&manifest) {
        writeln!(stderr(), "warning: an empty node would refuse the manifest: {error}")?;
    }
    match &settings.apply {
        Some(manifest) => writeln!(stdout(), "{} and {} are valid.", path.display(), manifest.display())?,
        None => writeln!(stdout(), "{} is valid. It names no manifest.", path.display())?,
    }
    Ok(())
}

fn plan_for_empty_node(manifest: &Manifest) -> Result<Vec<Change>, CatalogError> {
    let changes = pipeline::check(manifest, &Catalog::default())?;
    for (name, model) in &manifest.models {
        if let ModelSource::Folder(folder) = &model.source {
            Layout::of(model).inspect(folder).map_err(|error| KeyError::new(format!("models.{name}"), error))?;
        }
    }
    Ok(changes)
}
