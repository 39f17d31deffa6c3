//! Keeps a pipeline's results for as long as its memory may have to be rebuilt from them.

use super::{Catalog, Pipeline};
use crate::manifest::{KeyError, Name, TopicSettings};

impl Catalog {
    /// Refuses `settings` for a topic that holds turns, if they could lose some. Its settings here are still the old.
    pub(super) fn check_turns_kept(&self, topic: &Name, settings: &TopicSettings) -> Result<(), KeyError> {
        let old = self.topics.get(topic);
        for Pipeline { name, spec, former_outputs, .. } in self.pipelines.values() {
            let Some(memory) = spec.memory else { continue };
            // A former output may be from before the memory, so it is only kept from getting worse.
            let is_former =
                old.is_some_and(|it| former_outputs.contains(&it.id) && memory.loss_in(&it.settings).is_none());
            let holds_turns = is_former || spec.outputs().any(|output| output == topic);
            if let Some(loss) = memory.loss_in(settings).filter(|_| holds_turns) {
                let problem = format!("the memory of pipeline {name:?} is rebuilt from {topic:?}, and {loss}");
                return Err(KeyError::new(format!("topics.{topic}"), problem));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{Cleanup, Manifest};

    const CHAT: &str = "models.chat.source = 'shop/chat'\n[pipelines.chat]\ninput = 'in'\nmodel = 'chat'\n\
        memory = { turns = 2, ttl = '2d' }\nroutes = [{ when = 'true', output = 'routed' }]\noutput = 'out'\n";

    fn apply(catalog: &Catalog, manifest: &str) -> Result<Catalog, String> {
        let manifest: Manifest = toml::from_str(manifest).unwrap();
        let changes = catalog.plan(&manifest, |_| "abc".to_owned()).map_err(|error| error.to_string())?;
        Ok(catalog.after(changes))
    }

    #[test]
    fn no_topic_that_holds_turns_may_lose_them_within_the_ttl() {
        let before = apply(&Catalog::default(), CHAT).unwrap();
        let moved = apply(&before, &CHAT.replace("'out'", "'elsewhere'")).unwrap();
        for (key, cause) in [
            ("compact = true", "compaction would keep only each key's last turn"),
            ("retention = '47h'", "is less than the ttl of 2days"),
            ("retention_bytes = '1TiB'", "its retention_bytes could delete turns"),
        ] {
            for topic in ["out", "routed"] {
                let edit = format!("topics.{topic}.{key}\n");
                let at_once = apply(&Catalog::default(), &format!("{edit}{CHAT}"));
                let afterwards = apply(&apply(&Catalog::default(), &edit).unwrap(), CHAT);
                for error in [at_once, afterwards, apply(&before, &edit), apply(&moved, &edit)].map(Result::unwrap_err)
                {
                    assert!(
                        error.starts_with(&format!("topics.{topic}: the memory of")) && error.contains(cause),
                        "{error}"
                    );
                }
            }
            apply(&before, &format!("topics.in.{key}\ntopics.\"chat.dlq\".{key}")).unwrap();
        }
        apply(&before, "topics.out.retention = '2d'").unwrap();
        let out = &before.topics["out"];
        assert!(before.alter_topic(out, TopicSettings { cleanup: Cleanup::Compact, ..out.settings }).is_err());
    }
}
