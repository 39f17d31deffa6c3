//! Keeps asking the far side for the mirror's topics, and makes the two sides fit: it creates a pushed topic there, and
//! grows a pulled one here. It has a connection of its own, so it waits behind no records.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fatwood_storage::Offset;
use krafka::KrafkaError;
use krafka::admin::{AdminClient, ListOffsetsOptions, NewTopic, OffsetSpec, TopicDescription, TopicPartition};
use krafka::error::ErrorCode;
use tokio::time::sleep;
use uuid::Uuid;

use super::access;
use super::backoff::Backoff;
use super::board::Witness;
use super::crew::Crew;
use super::fault::Fault;
use crate::cluster::MetadataError;
use crate::cluster::catalog::{Catalog, CatalogError, Change, Flow, Likeness, PipelineId};
use crate::manifest::{Cleanup, Direction, Retention, TopicSettings};
use crate::telemetry::Health;

const PERIOD: Duration = Duration::from_secs(2);
/// A far side that gives no answer in this time counts as lost.
const PATIENCE: Duration = Duration::from_secs(5);

/// A flow's topic on the far side.
pub struct Far {
    pub cluster: String,
    pub name: String,
    /// Nil if that cluster gives none.
    pub id: Uuid,
    pub partitions: u32,
    /// Of a pulled topic, each partition's last stable offset, as far as its leader has said.
    pub ends: HashMap<u32, Offset>,
}

impl Far {
    pub fn is_shaped_like(&self, other: &Far) -> bool {
        (&self.cluster, self.id, self.partitions) == (&other.cluster, other.id, other.partitions)
    }
}

struct Link<'a> {
    crew: &'a Crew,
    admin: AdminClient,
    cluster: String,
}

pub async fn keep_up(crew: Arc<Crew>) {
    // The catalog on disk may have a mirror that was deleted long ago.
    while crew.confirm_current().await.is_err() {
        sleep(PERIOD).await;
    }
    let mut backoff = Backoff::default();
    loop {
        let Err(fault) = watch(&crew, &mut backoff).await;
        crew.survey.send_replace(None);
        crew.board.note_link(fault.health());
        backoff.wait(PERIOD).await;
    }
}

async fn watch(crew: &Crew, backoff: &mut Backoff) -> Result<Infallible, Fault> {
    let admin = access::connect(crew, |builder| builder).await?.admin().default_api_timeout(PATIENCE);
    let cluster = match admin.describe_cluster(Default::default()).await {
        Ok(described) => described.cluster_id,
        Err(error) if error.is_retriable() => return Err(error.into()),
        // Brokers from before Kafka 2.8 lack the request.
        Err(_) => crew.mirror.spec.bootstrap.clone(),
    };
    let (link, mut haste) = (Link { crew, admin, cluster }, Backoff::default());
    loop {
        let survey = link.survey().await?;
        let is_whole = survey.len() == crew.mirror.flows.len();
        crew.survey.send_replace(Some(survey));
        crew.board.note_link(Health::Running);
        *backoff = Backoff::default();
        // A topic that has just been made is there in a moment.
        if is_whole { sleep(PERIOD).await } else { haste.wait(PERIOD).await }
    }
}

impl Link<'_> {
    async fn survey(&self) -> Result<HashMap<PipelineId, Arc<Far>>, Fault> {
        let Crew { mirror, board, .. } = self.crew;
        let names = Vec::from_iter(mirror.flows.iter().map(|flow| mirror.spec.far_name(&flow.topic)));
        let described = self.admin.describe_topics(names.clone(), Default::default()).await?;
        let mut errors = described.values().filter_map(|topic| topic.as_ref().err());
        if let Some(error) = errors.find(|error| !matches!(error, KrafkaError::Broker { .. })) {
            return Err(error.clone().into());
        }
        let mut ends = self.find_ends(&names, &described).await?;

        let (mut survey, mut misfits) = (HashMap::new(), Vec::new());
        for (flow, name) in mirror.flows.iter().zip(names) {
            let mut trouble = None;
            match self.examine(flow, &name, &described[&name]).await {
                Ok(Some(mut far)) if flow.direction == Direction::Pull => {
                    for index in 0..far.partitions {
                        match ends.remove(&TopicPartition::new(&name, index as i32)) {
                            Some(Ok(end)) => _ = far.ends.insert(index, end),
                            Some(Err(error)) => trouble = Some(Fault::Far(error)),
                            None => {}
                        }
                    }
                    match self.misfit(flow, &far).await {
                        Ok(None) => _ = survey.insert(flow.id, Arc::new(far)),
                        Ok(Some(likeness)) => misfits.push((flow.id, likeness)),
                        Err(fault) => trouble = Some(fault),
                    }
                }
                Ok(far) => survey.extend(far.map(|far| (flow.id, Arc::new(far)))),
                Err(fault) => trouble = Some(fault),
            }
            board.note(flow, Witness::Link, trouble.map_or(Health::Running, |fault| fault.health()));
        }
        // All in one change, since the first for each topic replaces the crew. The next survey tells of a refusal.
        if !misfits.is_empty() {
            drop(self.crew.site.metadata.update(|catalog| Ok((fit_all(catalog, &misfits)?, ()))).await);
        }
        Ok(survey)
    }

    async fn find_ends(
        &self,
        names: &[String],
        described: &HashMap<String, krafka::Result<TopicDescription>>,
    ) -> Result<HashMap<TopicPartition, krafka::Result<Offset>>, Fault> {
        let mut asked = Vec::new();
        for (_, name) in self.crew.mirror.flows.iter().zip(names).filter(|(it, _)| it.direction == Direction::Pull) {
            let partitions = described[name].iter().flat_map(|topic| &topic.partitions);
            asked.extend(partitions.map(|it| (TopicPartition::new(name, it.partition), OffsetSpec::Latest)));
        }
        let listed = self.admin.list_offsets(asked, ListOffsetsOptions::default().read_committed(true)).await?;
        Ok(listed.into_iter().map(|(partition, end)| (partition, end.map(|end| Offset(end.offset)))).collect())
    }

    /// `None` for a topic that is being made.
    async fn examine(
        &self,
        flow: &Flow,
        name: &str,
        described: &krafka::Result<TopicDescription>,
    ) -> Result<Option<Far>, Fault> {
        match described {
            _ if name == flow.topic.as_str() && self.cluster == self.crew.own_cluster() => Err(Fault::Reflexive),
            Ok(topic) => Ok((!topic.partitions.is_empty()).then(|| Far {
                cluster: self.cluster.clone(),
                name: name.to_owned(),
                id: Uuid::from_bytes(topic.topic_id),
                partitions: topic.partitions.len() as u32,
                ends: HashMap::new(),
            })),
            Err(KrafkaError::Broker { code: ErrorCode::UnknownTopicOrPartition, .. }) => match flow.direction {
                Direction::Push => self.create(flow, name).await.map(|()| None),
                Direction::Pull => Err(Fault::Missing(name.to_owned())),
            },
            Err(error) => Err(error.clone().into()),
        }
    }

    /// Its replication and retention are the far side's to choose.
    async fn create(&self, flow: &Flow, name: &str) -> Result<(), Fault> {
        let settings = self.crew.site.metadata.catalog().topics.get(&flow.topic).ok_or(Fault::Outdated)?.settings;
        let batch_bytes = settings.max_batch_bytes.max(TopicSettings::default().max_batch_bytes);
        let topic = NewTopic::new(name, settings.partitions as i32, -1)?
            .with_config("cleanup.policy", if settings.cleanup.compacts() { "compact" } else { "delete" })
            .with_config("max.message.bytes", batch_bytes.to_string());
        match self.admin.create_topics([topic], Default::default()).await?.into_values().next() {
            None | Some(Ok(()) | Err(KrafkaError::Broker { code: ErrorCode::TopicAlreadyExists, .. })) => Ok(()),
            Some(Err(error)) if error.is_retriable() => Err(error.into()),
            Some(Err(cause)) => Err(Fault::Uncreated { topic: name.to_owned(), cause }),
        }
    }

    /// What the catalog must learn of a pull's source before its work can go on, if anything.
    async fn misfit(&self, flow: &Flow, far: &Far) -> Result<Option<Likeness>, Fault> {
        let mut likeness = Likeness { partitions: far.partitions, keeping: None };
        if flow.adopts {
            let [policy, age] = access::configs(&self.admin, &far.name, ["cleanup.policy", "retention.ms"]).await?;
            likeness.keeping = policy.zip(age).and_then(|(policy, age)| keeping(&policy, &age));
        }
        let changes = self.crew.site.metadata.catalog().fit_to_source(flow.id, likeness);
        Ok((!changes.map_err(MetadataError::from)?.is_empty()).then_some(likeness))
    }
}

fn fit_all(catalog: &Catalog, misfits: &[(PipelineId, Likeness)]) -> Result<Vec<Change>, CatalogError> {
    let (mut catalog, mut changes) = (catalog.clone(), Vec::new());
    for &(pull, likeness) in misfits {
        for change in catalog.fit_to_source(pull, likeness)? {
            catalog.apply(change.clone());
            // Each holds the whole mirror.
            changes.retain(|earlier| !matches!((earlier, &change), (Change::PutMirror(_), Change::PutMirror(_))));
            changes.push(change);
        }
    }
    Ok(changes)
}

fn keeping(policy: &str, retention_ms: &str) -> Option<(Cleanup, Retention)> {
    let cleanup = match (policy.contains("compact"), policy.contains("delete")) {
        (true, true) => Cleanup::CompactAndDelete,
        (true, false) => Cleanup::Compact,
        (false, true) => Cleanup::Delete,
        (false, false) => return None,
    };
    let age = u64::try_from(retention_ms.parse::<i64>().ok()?).map(Duration::from_millis);
    Some((cleanup, age.map_or(Retention::Forever, Retention::For)))
}
