//! All that is known of the versions that answer a pipeline now. It does no I/O.

use std::collections::BTreeMap;

use super::contest::{Contest, Grade};
use super::window::{Fate, Window};
use crate::cluster::catalog::{Lineage, VariantId, Version};
use crate::manifest::PipelineSpec;

pub struct Dossier {
    /// Each with the time from which its outcomes count.
    windows: BTreeMap<VariantId, (i64, Window)>,
    /// One for each candidate that has a share, oldest first.
    pub contests: Vec<Contest>,
    /// Whether it has had all the feedback that there was a moment ago.
    pub has_all_grades: bool,
}

impl Dossier {
    pub fn new(lineage: &Lineage, spec: &PipelineSpec) -> Dossier {
        let (live, min_samples) = (lineage.live(), spec.rollout.clone().unwrap_or_default().min_samples());
        let contest = |it: &Version| Contest::new(live.id, it.id, it.since_ms.max(live.since_ms));
        Dossier {
            windows: lineage.serving().map(|it| (it.id, (it.since_ms, Window::new(min_samples)))).collect(),
            contests: lineage.candidates().filter(|it| lineage.share(it, spec) > 0.0).map(contest).collect(),
            has_all_grades: false,
        }
    }

    pub fn add_outcome(&mut self, variant: VariantId, time_ms: i64, fate: Fate) {
        self.window_at(variant, time_ms).into_iter().for_each(|window| window.add_outcome(fate));
    }

    pub fn add_grades(&mut self, grades: &[Grade]) {
        for grade in grades {
            self.window_at(grade.variant, grade.answered_ms).into_iter().for_each(|window| window.add_grade(*grade));
        }
        self.contests.iter_mut().for_each(|contest| contest.add(grades));
    }

    /// Of a version that serves.
    pub fn window(&self, variant: VariantId) -> &Window {
        &self.windows[&variant].1
    }

    fn window_at(&mut self, variant: VariantId, time_ms: i64) -> Option<&mut Window> {
        self.windows.get_mut(&variant).filter(|(since_ms, _)| time_ms >= *since_ms).map(|(_, window)| window)
    }
}
