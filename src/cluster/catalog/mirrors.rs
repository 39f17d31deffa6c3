//! Mirrors in the catalog: planning them, and fitting a pulled topic to its source.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::plan::Draft;
use super::{Catalog, CatalogError, Change, PartitionId, PipelineId, Topic};
use crate::manifest::{Cleanup, Direction, KeyError, Manifest, MirrorSpec, Name, Retention, Start, TopicSettings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mirror {
    pub name: Name,
    pub spec: MirrorSpec,
    pub dead_letter: Name,
    pub flows: Vec<Flow>,
}

/// One topic, in one direction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    /// The topic's partitions keep its progress under this, as they do a pipeline's.
    pub id: PipelineId,
    pub direction: Direction,
    pub topic: Name,
    /// How many partitions the source had at first. 0 until a pull has reached it.
    pub first_partitions: u32,
    /// Whether the topic was made for this pull and no one has chosen its settings, so that it takes its source's.
    pub adopts: bool,
}

/// What a pulled topic is like on the far side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Likeness {
    pub partitions: u32,
    /// `None` if the far side does not say.
    pub keeping: Option<(Cleanup, Retention)>,
}

impl Mirror {
    /// Everything in a partition that was added later is newer than the mirror, so none of it is skipped.
    pub fn start_of(&self, flow: &Flow, partition: u32) -> Start {
        if partition < flow.first_partitions { self.spec.start } else { Start::Earliest }
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &Name> {
        self.flows.iter().map(|flow| &flow.topic).chain([&self.dead_letter])
    }

    pub(super) fn written(&self) -> impl Iterator<Item = &Name> {
        self.spec.pull.iter().chain([&self.dead_letter])
    }
}

impl Catalog {
    pub fn flows(&self) -> impl Iterator<Item = &Flow> {
        self.mirrors.values().flat_map(|mirror| &mirror.flows)
    }

    /// The partitions that `mirror` pushes, each with the id of its watermark and where that begins.
    pub fn pushed_by<'a>(&'a self, mirror: &'a Mirror) -> impl Iterator<Item = (PartitionId, PipelineId, Start)> + 'a {
        mirror.flows.iter().filter(|flow| flow.direction == Direction::Push).flat_map(move |flow| {
            self.topics[&flow.topic].partitions().map(move |id| (id, flow.id, mirror.start_of(flow, id.index)))
        })
    }

    /// Plans that the topic of a pull has a partition for each of its source's. The first time fixes which of them
    /// `start` is for. Plans nothing for a pull that is gone.
    pub fn fit_to_source(&self, pull: PipelineId, source: Likeness) -> Result<Vec<Change>, CatalogError> {
        let place_in = |mirror: &Mirror| mirror.flows.iter().position(|flow| flow.id == pull);
        let Some((mirror, place)) = self.mirrors.values().find_map(|it| Some((it, place_in(it)?))) else {
            return Ok(Vec::new());
        };
        let (flow, mut changes) = (&mirror.flows[place], Vec::new());
        let mut topic = self.topics[&flow.topic].clone();
        if flow.first_partitions == 0 {
            let TopicSettings { cleanup, retention, .. } = topic.settings;
            let is_untouched = flow.adopts && (cleanup, retention) == (Cleanup::Delete, Retention::Forever);
            if let Some((cleanup, retention)) = source.keeping.filter(|_| is_untouched) {
                let adopted =
                    Topic { settings: TopicSettings { cleanup, retention, ..topic.settings }, ..topic.clone() };
                changes.extend(self.alter_topic(&topic, adopted.settings)?);
                topic = adopted;
            }
            let mut mirror = mirror.clone();
            mirror.flows[place] = Flow { first_partitions: source.partitions, adopts: false, ..flow.clone() };
            changes.push(Change::PutMirror(Box::new(mirror)));
        }
        if source.partitions > topic.settings.partitions {
            changes.extend(self.after(changes.clone()).grow_topic(&topic, source.partitions)?);
        }
        Ok(changes)
    }

    pub(super) fn check_unmirrored(&self, topic: &Name) -> Result<(), CatalogError> {
        match self.mirrors.values().find(|mirror| mirror.topics().any(|used| used == topic)) {
            Some(mirror) => Err(CatalogError::Mirrored { topic: topic.clone(), mirror: mirror.name.clone() }),
            None => Ok(()),
        }
    }
}

impl Draft<'_> {
    /// A topic that stays in its list keeps its progress.
    pub(super) fn put_mirrors(&mut self, manifest: &Manifest) -> Result<(), KeyError> {
        for (name, spec) in &manifest.mirrors {
            spec.check(name)?;
            let refuse =
                |key: &str, problem: &dyn ToString| KeyError::new(format!("mirrors.{name}.{key}"), problem.to_string());
            let dead_letter = spec.dead_letter_topic(name).map_err(|error| refuse("dead_letter", &error))?;
            if spec.push.contains(&dead_letter) || spec.pull.contains(&dead_letter) {
                return Err(refuse("dead_letter", &"dead letters need a topic that this mirror does not copy"));
            }
            let listed = [Direction::Push, Direction::Pull].into_iter();
            let listed = listed.flat_map(|way| spec.topics(way).iter().map(move |topic| (way, topic)));
            let keyed = listed.clone().map(|(way, topic)| (way.to_string(), topic));
            let internal = keyed.chain([("dead_letter".to_owned(), &dead_letter)]).find(|(_, it)| it.is_internal());
            if let Some((key, topic)) = internal {
                return Err(refuse(&key, &CatalogError::Internal(topic.clone())));
            }
            let old = self.before.mirrors.get(name).into_iter().flat_map(|old| &old.flows);
            let old = BTreeMap::from_iter(old.map(|flow| ((flow.direction, &flow.topic), flow)));
            let flow = |(direction, topic): (Direction, &Name)| match old.get(&(direction, topic)) {
                Some(&old) => old.clone(),
                None => {
                    let is_unchosen = !self.before.topics.contains_key(topic) && !manifest.topics.contains_key(topic);
                    let adopts = direction == Direction::Pull && is_unchosen;
                    Flow { id: PipelineId::random(), direction, topic: topic.clone(), first_partitions: 0, adopts }
                }
            };
            let flows = listed.map(flow).collect();
            self.after
                .mirrors
                .insert(name.clone(), Mirror { name: name.clone(), spec: spec.clone(), dead_letter, flows });
        }
        // A redrive would take a result that could not be pushed for one of the pipeline's own dead letters.
        let is_shared = |mirror: &&Mirror| self.after.pipelines.values().any(|it| it.dead_letter == mirror.dead_letter);
        self.after.mirrors.values().find(is_shared).map_or(Ok(()), |Mirror { name, dead_letter, .. }| {
            let problem = format!("{dead_letter:?} takes a pipeline's dead letters; name another topic");
            Err(KeyError::new(format!("mirrors.{name}.dead_letter"), problem))
        })
    }

    /// Once the topics are there.
    pub(super) fn count_pushed_partitions(&mut self) {
        for flow in self.after.mirrors.values_mut().flat_map(|mirror| &mut mirror.flows) {
            if flow.direction == Direction::Push && flow.first_partitions == 0 {
                flow.first_partitions = self.after.topics[&flow.topic].settings.partitions;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kind;
    use super::*;

    const EDGE: &str = "
        pipelines.index = { input = 'documents', output = 'indexed' }
        [mirrors.up]
        bootstrap = 'central:9092, [::1]:9092'
        push = ['answers']
        pull = ['documents']
        start = 'latest'\n";

    fn applied(catalog: &Catalog, manifest: &str) -> Result<Catalog, String> {
        let changes = catalog.plan(&toml::from_str(manifest).unwrap(), |_| String::new());
        Ok(catalog.after(changes.map_err(|error| error.to_string())?))
    }

    #[test]
    fn a_mirror_makes_and_holds_its_topics_and_keeps_its_progress_through_an_edit() {
        let catalog = applied(&Catalog::default(), EDGE).unwrap();
        assert_eq!(applied(&catalog, EDGE).unwrap(), catalog);
        let retention = |topic: &str| catalog.topics[topic].settings.retention;
        assert_eq!(["documents", "up.dlq"].map(retention), [Retention::Forever; 2]);
        for topic in ["answers", "up.dlq"] {
            assert!(catalog.delete_topic(topic).unwrap_err().to_string().contains("is used by mirror \"up\""));
        }
        let edited = applied(&catalog, &format!("topics.answers.partitions = 2\n{EDGE}filter = 'key'")).unwrap();
        assert!(edited.flows().eq(catalog.flows()));
        let starts = Vec::from_iter(edited.pushed_by(&edited.mirrors["up"]).map(|(_, _, start)| start));
        assert_eq!(starts, [Start::Latest, Start::Earliest]);
        assert!(edited.after(edited.delete(Kind::Mirror, "up").unwrap()).delete_topic("answers").is_ok());
    }

    #[test]
    fn a_pulled_topic_grows_with_its_source_and_takes_its_settings_unless_it_has_its_own() {
        let fitted = |catalog: &Catalog, partitions| {
            let source = Likeness { partitions, keeping: Some((Cleanup::Compact, Retention::Forever)) };
            catalog.after(catalog.fit_to_source(catalog.mirrors["up"].flows[1].id, source).unwrap())
        };
        let catalog = fitted(&fitted(&applied(&Catalog::default(), EDGE).unwrap(), 3), 6);
        assert_eq!(["documents", "indexed"].map(|topic| catalog.topics[topic].settings.partitions), [6, 6]);
        assert_eq!(catalog.topics["documents"].settings.cleanup, Cleanup::Compact);
        assert_eq!(catalog.mirrors["up"].flows[1].first_partitions, 3);
        assert_eq!((&fitted(&catalog, 2), &applied(&catalog, EDGE).unwrap()), (&catalog, &catalog));

        let declared = applied(&Catalog::default(), &format!("topics.documents.replication = 1\n{EDGE}")).unwrap();
        assert_eq!(fitted(&declared, 3).topics["documents"].settings.cleanup, Cleanup::Delete);
    }

    #[test]
    fn a_wrong_mirror_is_refused_by_its_key_without_quoting_a_secret() {
        let faults = [
            ("bootstrap = 'ann:hunter2@central:9092'\npush = ['a']", "bootstrap"),
            ("", "push"),
            ("pull = ['a', 'a']", "pull"),
            ("push = ['fatwood.events']", "push"),
            ("push = ['m.dlq']", "dead_letter"),
            ("push = ['a']\n[pipelines.m]\ninput = 'a'\noutput = 'b'", "dead_letter"),
            ("push = ['a']\nprefix = 'a b'", "prefix"),
            ("push = ['a']\nrename.b = 'a'", "rename"),
            ("push = ['a']\nclient_cert = './a.pem'", "client_cert"),
            ("push = ['a']\ntls = false\nca_file = './a.pem'", "tls"),
            ("push = ['a']\nsasl = 'PLAIN'", "user"),
            ("push = ['a']\nuser = 'ann'", "user"),
            ("push = ['a']\nuser = 'ann'\npassword_env = 'hunter2!'", "password_env"),
        ];
        for (keys, key) in faults {
            let bootstrap = if key == "bootstrap" { "" } else { "bootstrap = 'central:9092'" };
            let refusal = applied(&Catalog::default(), &format!("[mirrors.m]\n{bootstrap}\n{keys}")).unwrap_err();
            assert!(refusal.starts_with(&format!("mirrors.m.{key}: ")) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
