//! Waits for a change that is stored to be in force.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use tokio::time::timeout;

use super::{DeployError, Deployer, ENFORCE_PATIENCE, not_in_force};
use crate::cluster::catalog::Catalog;
use crate::cluster::view::{Picture, Report};
use crate::manifest::{Manifest, Name, Start};
use crate::partition::orders::ClaimInput;
use crate::pipeline::site::Site;
use crate::pipeline::upkeep;

impl Deployer {
    /// Waits until what has changed since `before` is in force on the nodes that are up, with these `models` loaded.
    pub(super) async fn enforce(
        &self,
        before: &Catalog,
        manifest: &Manifest,
        models: &BTreeSet<Name>,
    ) -> Result<(), DeployError> {
        let Site { metadata, partitions, .. } = &self.site;
        let catalog = metadata.catalog();
        let opened = partitions.enforce(before).await;
        let tended = upkeep::tend_partitions(&self.site).await;
        self.supervisor.reconcile(models).await;
        opened.map_err(not_in_force)?;
        self.fix_starts(manifest).await?;
        upkeep::hold_pushed(&self.site, manifest).await.map_err(not_in_force)?;

        // A node that has not begun will do so from a newer catalog.
        let in_step = |report: &Report| {
            report.pipelines == 0 || report.pipelines >= catalog.version && report.loading.is_disjoint(models)
        };
        let in_force = |picture: &Picture| {
            picture.all_heard().all(|(node, report)| node == picture.node || in_step(report)).then_some(())
        };
        if timeout(ENFORCE_PATIENCE, metadata.view().wait_for(in_force)).await.is_err() {
            tracing::warn!("a change is stored, and some nodes are still putting it in force");
        }
        tended.and(upkeep::release_former_sinks(&self.site).await).map_err(not_in_force)
    }

    /// A record that is produced after `apply` has returned must not be skipped.
    async fn fix_starts(&self, manifest: &Manifest) -> Result<(), DeployError> {
        let (catalog, mut claims) = (self.site.metadata.catalog(), Vec::new());
        let with_shadows = |name| catalog.pipelines.get(name).into_iter().chain(catalog.shadows_of(name));
        for pipeline in manifest.pipelines.keys().flat_map(with_shadows) {
            let claim = ClaimInput { pipeline: pipeline.id, start: Start::Latest };
            let is_fixed = |id| self.site.partitions.get(id).is_some_and(|own| own.progress(pipeline.id).is_some());
            let inputs = catalog.topics[&pipeline.spec.input].partitions();
            for input in inputs.filter(|&id| pipeline.start_of(id) == Start::Latest && !is_fixed(id)) {
                let claim = self.site.courier.send(input, claim.clone());
                let (name, index) = (&pipeline.name, input.index);
                let blame = move |error| format!("pipeline {name:?} has no start in partition {index} yet: {error}");
                claims.push(async move { claim.await.map_err(blame) });
            }
        }
        try_join_all(claims).await.map(drop).map_err(not_in_force)
    }
}
