//! Derives the aides that a manifest's keys call for. A fault in one is reported under the key that calls for it.

use super::{Aide, Chore, Occasion, Rerun};
use crate::cluster::catalog::plan::Draft;
use crate::cluster::catalog::{Catalog, Kind, Pipeline};
use crate::manifest::{Included, KeyError, Name, PipelineSpec, Start, TooLong};

/// Below every record that anyone waits for, and above replays.
const SHADOW_PRIORITY: i32 = i32::MIN + 1;

impl Catalog {
    /// Of an aide that asks `model` what the results in `input` were asked.
    pub(crate) fn rerun_spec(
        &self,
        of: &Pipeline,
        model: &Name,
        input: &Name,
        [output, dead_letter]: [&Name; 2],
    ) -> PipelineSpec {
        let can_cut = self.models.get(model).is_some_and(|model| !model.spec.source.is_remote());
        PipelineSpec {
            model: Some(model.clone()),
            dead_letter: Some(dead_letter.clone()),
            format: of.spec.format,
            too_long: of.spec.too_long.filter(|&choice| can_cut || choice != TooLong::Truncate),
            include: of.spec.include.clone(),
            nodes: of.spec.nodes.clone(),
            retries: of.spec.retries,
            ..PipelineSpec::between(input.clone(), output.clone())
        }
    }
}

impl Draft<'_> {
    /// Takes out the aides that the pipeline's keys have called for, so that only those that they still do come back.
    pub fn dismiss_aides(&mut self, of: &Name) {
        for aide in self.before.aides_of(of).filter(|aide| aide.replay().is_none()) {
            self.after.pipelines.remove(&aide.name);
        }
    }

    pub fn put_aides(&mut self, of: &Name) -> Result<(), KeyError> {
        let pipeline = self.after.pipelines[of].clone();
        let blame = |key: String| move |problem: String| KeyError::new(format!("pipelines.{of}.{key}"), problem);
        self.carry_replays_over(&pipeline);
        if let Some(feedback) = &pipeline.spec.feedback {
            self.put_joiner(&pipeline, feedback).map_err(blame("feedback".to_owned()))?;
        }
        for (place, variant) in pipeline.spec.variants.iter().enumerate().filter(|(_, variant)| variant.shadow) {
            let known = self.after.find(Kind::Model, variant.model.as_str()).map(drop);
            known.map_err(|error| error.to_string()).map_err(blame(format!("variants[{place}].model")))?;
            self.put_shadow(&pipeline, &variant.model).map_err(blame(format!("variants[{place}]")))?;
        }
        Ok(())
    }

    /// Its topics hold nothing else, so no declared pipeline may write them.
    pub fn check_aides_topics(&self) -> Result<(), KeyError> {
        let pipelines = || self.after.pipelines.values();
        for (aide, purpose) in pipelines().filter_map(|it| Some((it, it.aide.as_ref()?))) {
            for declared in pipelines().filter(|it| it.aide.is_none()) {
                if let Some(topic) = declared.written().find(|&topic| aide.sinks().any(|sink| sink == topic)) {
                    let problem = format!("it cannot write to {topic:?}, which is for the pipeline that {purpose}");
                    return Err(KeyError::new(format!("pipelines.{}", declared.name), problem));
                }
            }
        }
        Ok(())
    }

    /// The error is for a key of the caller's choice.
    pub fn put_aide(&mut self, name: Name, spec: &PipelineSpec, of: &Pipeline, chore: Chore) -> Result<(), String> {
        if self.after.pipelines.contains_key(&name) {
            return Err(format!("this needs a pipeline named {name:?}, and another has that name"));
        }
        self.put_pipeline(&name, spec, Some(Aide { of: of.name.clone(), chore })).map_err(|error| error.problem)
    }

    fn put_joiner(&mut self, of: &Pipeline, feedback: &Name) -> Result<(), String> {
        let (name, judged) = (named(&of.name, "join")?, named(&of.name, "judged")?);
        let spec = PipelineSpec::between(feedback.clone(), judged);
        let own = [&of.spec.input, &spec.output, &named(&name, "dlq")?];
        if own.into_iter().chain(of.written()).any(|topic| topic == feedback) {
            return Err(format!("feedback needs a topic of its own, such as \"{}.feedback\"", of.name));
        }
        self.put_aide(name, &spec, of, Chore::Join)
    }

    fn put_shadow(&mut self, of: &Pipeline, model: &Name) -> Result<(), String> {
        if !of.spec.include.contains(&Included::Request) {
            return Err("a shadow is asked each result's request, so include must have \"request\"".to_owned());
        }
        let output = named(&of.name, "shadow")?;
        let (stem, dead_letter) = (named(&output, model.as_str())?, named(&output, "dlq")?);
        let passes_over = Some(model.clone()).filter(|model| of.spec.answerers().all(|answerer| answerer != model));
        let chore = Chore::Rerun(Rerun::new(of, model, Occasion::Shadow { passes_over }));
        for input in of.spec.outputs() {
            let name = if *input == of.spec.output { stem.clone() } else { named(&stem, input.as_str())? };
            // In a topic that comes with the shadow, every result is one of the latest.
            let is_continued = |old: &&Pipeline| old.spec.input == *input && old.rerun() == chore.rerun();
            let start = match self.before.pipelines.get(&name).filter(is_continued) {
                Some(old) => old.spec.start,
                None if self.before.topics.contains_key(input) => Start::Latest,
                None => Start::Earliest,
            };
            let spec = self.after.rerun_spec(of, model, input, [&output, &dead_letter]);
            self.put_aide(name, &PipelineSpec { start, priority: SHADOW_PRIORITY, ..spec }, of, chore.clone())?;
        }
        Ok(())
    }

    /// A replay goes on through an edit, on the nodes that the pipeline now has. It ends if that has made a new pipeline.
    fn carry_replays_over(&mut self, of: &Pipeline) {
        for aide in self.before.aides_of(&of.name).filter(|aide| aide.replay().is_some()) {
            let carried = self.after.pipelines.remove(&aide.name);
            if let Some(mut aide) = carried.filter(|it| it.rerun().is_some_and(|rerun| rerun.results_of == of.id)) {
                aide.spec.nodes.clone_from(&of.spec.nodes);
                self.after.pipelines.insert(aide.name.clone(), aide);
            }
        }
    }
}

pub fn named(stem: &Name, suffix: &str) -> Result<Name, String> {
    format!("{stem}.{suffix}").parse().map_err(|error| format!("the names that follow from it are too long: {error}"))
}
