//! The faults in a pipeline's keys that show without the rest of the manifest.

use fatwood_engine::Task;

use super::{DEFAULT_TENANT, Guard, Included, KeyError, Lookup, Name, PipelineSpec, Suggestion};

const ROUTES_MAX: usize = 32;
const GUARDS_MAX: usize = 8;
const LOOKUPS_MAX: usize = 16;
const RETRIES_MAX: u32 = 100;

impl PipelineSpec {
    /// Finds the keys that contradict each other, or are out of range.
    pub fn check(&self, name: &Name) -> Result<(), KeyError> {
        let refuse = |key: &str, problem: &str| Err(KeyError::new(format!("pipelines.{name}.{key}"), problem));
        if let Some((key, problem)) = self.rollout_fault(name).or_else(|| self.context_fault()) {
            return refuse(&key, &problem);
        }
        let model_keys = [
            ("prompt", self.prompt.is_some()),
            ("too_long", self.too_long.is_some()),
            ("cache", self.cache.is_some()),
            ("feedback", self.feedback.is_some()),
            ("tenant_models", !self.tenant_models.is_empty()),
            ("rollout", self.rollout.is_some()),
            ("tune", self.tune.is_some()),
            ("include", self.include != Included::all()),
        ];
        let model_key = model_keys.into_iter().find_map(|(key, is_given)| is_given.then_some(key));
        if let Some(key) = model_key.or(self.generation_key()).filter(|_| self.first_model().is_none()) {
            return refuse(key, "this key is for a pipeline with a model, and this one names none");
        } else if self.first_model().is_some() && self.value.is_some() {
            return refuse(
                "value",
                "this key is for a pipeline without a model; to shape results, add one that reads them",
            );
        } else if self.routes.len() > ROUTES_MAX {
            return refuse("routes", &format!("a pipeline has at most {ROUTES_MAX}"));
        } else if self.guards.len() > GUARDS_MAX {
            return refuse("guards", &format!("a pipeline has at most {GUARDS_MAX}"));
        } else if self.retries > Some(RETRIES_MAX) {
            return refuse("retries", &format!("the limit is {RETRIES_MAX}"));
        } else if let Some(name) = self.limits.keys().find(|name| self.tenant.is_none() && *name != DEFAULT_TENANT) {
            return refuse(
                &format!("limits.{name}"),
                "no record has a tenant; add one, as in tenant = \"headers.tenant\"",
            );
        }
        if let Some((key, problem)) = self.tune.and_then(|tune| tune.fault()) {
            return refuse(&format!("tune.{key}"), &problem);
        } else if self.tune.is_some() && self.feedback.is_none() {
            return refuse("tune", &format!("it learns from feedback; add feedback = \"{name}.feedback\""));
        } else if self.tune.is_some() && !self.include.contains(&Included::Request) {
            return refuse("tune", "it learns from each result's request, so include must have \"request\"");
        }
        for (place, guard) in self.guards.iter().enumerate() {
            if !(0.0..1.0).contains(&guard.above) {
                return refuse(&format!("guards[{place}].above"), "this is a probability, from 0 to less than 1");
            } else if guard.check.is_empty() {
                return refuse(&format!("guards[{place}].check"), "name \"input\", \"output\" or both");
            }
        }
        Ok(())
    }

    /// The first key that is wrong among those that bring in more than the record, and its problem.
    fn context_fault(&self) -> Option<(String, String)> {
        if self.lookup.len() > LOOKUPS_MAX {
            Some(("lookup".to_owned(), format!("a pipeline has at most {LOOKUPS_MAX}")))
        } else if let Some((key, problem)) = self.retrieve.as_ref().and_then(|retrieve| retrieve.fault(self)) {
            Some((key.to_owned(), problem))
        } else if self.similar().is_some_and(|similar| !(similar.above > 0.0 && similar.above <= 1.0)) {
            Some(("cache.similar.above".to_owned(), "this is a cosine above 0 and at most 1, such as 0.97".to_owned()))
        } else if let Some((key, problem)) = self.memory.and_then(|memory| memory.fault(self)) {
            Some((key.to_owned(), problem))
        } else if let Some((key, problem)) = self.window.and_then(|window| window.fault(self)) {
            Some((key.to_owned(), problem))
        } else {
            self.lookup.keys().find_map(|name| Some((format!("lookup.{name}"), Lookup::name_fault(name)?)))
        }
    }

    /// Checks the guards that use `model` against what it has turned out to be.
    pub fn check_guards(
        &self,
        pipeline: &Name,
        model: &Name,
        task: Task,
        labels: Option<&[String]>,
    ) -> Result<(), KeyError> {
        for (place, Guard { label, .. }) in self.guards.iter().enumerate().filter(|(_, guard)| guard.model == *model) {
            let key = |key: &str| format!("pipelines.{pipeline}.guards[{place}].{key}");
            if task != Task::Classify {
                let problem = format!("a guard needs a model that classifies, and the task of {model:?} is {task}");
                return Err(KeyError::new(key("model"), problem));
            } else if let Some(labels) = labels.filter(|labels| !labels.contains(label)) {
                let help = match Suggestion::among(label, labels.iter().map(String::as_str)) {
                    near if near.is_some() => near.to_string(),
                    _ => format!("; it has {}", labels.join(", ")),
                };
                return Err(KeyError::new(key("label"), format!("{model:?} has no label {label:?}{help}")));
            }
        }
        Ok(())
    }
}
