//! How a node takes a run that nobody is working on, and what the run's end changes in the catalog.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::cluster::Metadata;
use crate::cluster::catalog::{Catalog, Change, Model, Pipeline, Run, RunReport, Shift, Syllabus};
use crate::learning::feedback;
use crate::manifest::{Name, TuneSpec};
use crate::models::{Roster, Served};
use crate::partition::Courier;

/// How long a worker may be silent before another takes its run, and begins again without its checkpoint.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(10);

/// This node, as it looks for work.
pub struct Applicant {
    pub metadata: Metadata,
    pub courier: Courier,
    pub roster: Arc<Roster>,
}

/// A run that this node has taken.
pub struct Assignment {
    pub pipeline: Pipeline,
    pub shift: Shift,
    pub settings: TuneSpec,
    pub syllabus: Syllabus,
    pub parent: Model,
    /// The parent's.
    pub labels: Vec<String>,
}

impl Applicant {
    /// The pipeline's open run and its live model, if this node can do the run and no other is doing it.
    pub fn vacancy<'a>(&self, catalog: &'a Catalog, pipeline: &'a Pipeline) -> Option<(&'a Pipeline, &'a Run, Served)> {
        let (run, picture) = (catalog.open_run(pipeline)?, self.metadata.view().picture());
        let is_lost = |node| !picture.is_up(node) && picture.silence(node).is_none_or(|it| it >= ABSENCE_PATIENCE);
        let is_vacant = run.shift().is_none_or(|Shift { worker, .. }| worker == picture.node || is_lost(worker));
        let may_begin = catalog.has_told_of(&pipeline.name) && pipeline.spec.may_run_on(self.roster.labels());
        let live = self.roster.get(catalog.live_model(pipeline)?).ok()?.model;
        (is_vacant && may_begin).then_some((pipeline, run, live))
    }

    pub async fn take(
        &self,
        catalog: &Catalog,
        pipeline: &Pipeline,
        run: &Run,
        live: &Served,
    ) -> Result<Option<Assignment>> {
        let (Some(lineage), Some(joiner)) = (catalog.lineage(pipeline), catalog.joiner_of(&pipeline.name)) else {
            return self.refuse(pipeline, run, "the pipeline no longer takes feedback").await;
        };
        let (parent, method) = match run.settings.method_for(live.task()) {
            Ok(_) if lineage.live().model.spec.source.is_remote() => {
                return self.refuse(pipeline, run, "the live model is on a server").await;
            }
            Ok(method) => (lineage.live(), method),
            Err(problem) => return self.refuse(pipeline, run, &problem).await,
        };
        feedback::catch_up(&self.courier, catalog, pipeline).await?;
        let judged = feedback::held(&self.courier, &catalog.topics[&joiner.spec.output]).await?;
        let until = Vec::from_iter(judged.into_iter().map(|(_, held)| held.end));
        let fresh = Syllabus { method, parent: parent.id, until };
        let start = |now: &Catalog| {
            let is_vacant = now.open_run(pipeline) == Some(run);
            let changes =
                if is_vacant { now.start_run(pipeline, self.metadata.node(), fresh.clone()) } else { Vec::new() };
            let started = is_vacant.then(|| now.after(changes.clone()).open_run(pipeline).cloned()).flatten();
            Ok((changes, started))
        };
        let started = self.metadata.update(start).await?;
        Ok(started.and_then(|run| {
            let (pipeline, parent, labels) = (pipeline.clone(), parent.model.clone(), live.labels().to_vec());
            Some(Assignment {
                pipeline,
                shift: run.shift()?,
                settings: run.settings,
                syllabus: run.syllabus?,
                parent,
                labels,
            })
        }))
    }

    async fn refuse(&self, pipeline: &Pipeline, run: &Run, problem: &str) -> Result<Option<Assignment>> {
        let fail =
            |now: &Catalog| (now.open_run(pipeline) == Some(run)).then(|| now.fail_run(pipeline, problem.to_owned()));
        Ok(self.metadata.update(|now| Ok((fail(now).unwrap_or_default(), None))).await?)
    }
}

impl Assignment {
    /// It no longer does once another version is live, since the run would be compared with the wrong one.
    pub fn stands_in(&self, catalog: &Catalog) -> bool {
        catalog.open_run(&self.pipeline).and_then(Run::shift) == Some(self.shift)
            && catalog.lineage(&self.pipeline).is_some_and(|lineage| lineage.live().id == self.syllabus.parent)
    }

    pub fn end(&self, catalog: &Catalog, outcome: &Result<(RunReport, Option<String>)>) -> Vec<Change> {
        let pipeline = &catalog.pipelines[&self.pipeline.name];
        let (report, digest) = match outcome {
            Ok((report, Some(digest))) => (report, digest),
            Ok((report, None)) => return catalog.finish_run(pipeline, report.clone(), None),
            Err(error) => return catalog.fail_run(pipeline, format!("{error:#}")),
        };
        let variant = catalog.lineage(pipeline).expect("the assignment stands").next_id();
        // A pipeline of the same name may have left a model that is still in use.
        let mut name = format!("{}.v{variant}", pipeline.name);
        while catalog.models.contains_key(name.as_str()) {
            name.push('b');
        }
        let name = match name.parse::<Name>() {
            Ok(name) => name,
            Err(error) => return catalog.fail_run(pipeline, format!("its model cannot be named: {error}")),
        };
        let model = Model::tuned(name.clone(), &self.parent, digest.clone(), pipeline.id);
        let reason = format!("run {} has made it, and {}", self.shift.run, report.comparison());
        let added = catalog.add_candidate(pipeline, model, self.shift.run, &reason);
        [catalog.finish_run(pipeline, report.clone(), Some(name)), added].concat()
    }
}
