//! Reads the TLS files and applies the manifest again, while the node serves.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::cluster::unblock;
use crate::manifest::Manifest;
use crate::node::{Given, Settings};
use crate::pipeline::{DeployError, Deployer};
use crate::telemetry::Event;
use crate::tls::Acceptor;

const RESTART_NEEDED: &str = "the config file's other changes need a restart";

pub struct Reloader {
    /// The flags and variables, which still beat the config file.
    pub given: Given,
    pub running: Arc<Settings>,
    pub deployer: Arc<Deployer>,
    pub tls: Acceptor,
}

impl Reloader {
    /// Gives what the status should say until the next reload.
    pub async fn reload(&self) -> Option<String> {
        let tls = self.tls.reload().await.err().map(|error| format!("the TLS files were refused: {error}"));
        tls.into_iter().chain(self.reload_settings().await).reduce(|first, second| format!("{first}; {second}"))
    }

    async fn reload_settings(&self) -> Option<String> {
        match self.try_reload().await {
            Ok(fresh) => {
                let differs = Settings { apply: self.running.apply.clone(), ..fresh } != *self.running;
                differs.then(|| RESTART_NEEDED.to_owned()).inspect(|remark| tracing::warn!("{remark}"))
            }
            Err(error) => {
                let remark = format!("the reload was refused: {error}");
                tracing::error!("{remark}");
                Event::ManifestRefused.announce(error);
                Some(remark)
            }
        }
    }

    async fn try_reload(&self) -> Result<Settings> {
        let given = self.given.clone();
        let fresh = unblock(move || given.resolve()).await?;
        match &fresh.apply {
            Some(path) => self.apply(path).await?,
            None => tracing::info!("there is no manifest to reload; name one with `apply` in the config file"),
        }
        Ok(fresh)
    }

    async fn apply(&self, path: &Path) -> Result<()> {
        let file = path.to_owned();
        let manifest = unblock(move || Manifest::read(&file)).await?;
        let effect = match self.deployer.apply(&manifest).await {
            Ok(changes) if changes.is_empty() => "nothing has changed".to_owned(),
            Ok(changes) => {
                changes.iter().for_each(|change| tracing::info!("{change}"));
                "its changes are in force".to_owned()
            }
            Err(error @ DeployError::NotInForce(_)) => error.to_string(),
            Err(error) => return Err(error.into()),
        };
        let report = format!("reloaded {}: {effect}", path.display());
        tracing::info!("{report}");
        Event::ManifestReloaded.announce(report);
        Ok(())
    }
}
