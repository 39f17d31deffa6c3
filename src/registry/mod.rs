//! The Schema Registry: what may be registered, deleted and set, and reads that see what was acknowledged.
//!
//! The planners are quick and run inside an update of the catalog. Compiling and comparing are not, and run before it,
//! on other threads. If a rival version comes between, the planner asks for the comparisons that it adds.
//!
//! Nothing here asks who the caller is: check its [`Pass`](crate::auth::Pass) first.

mod adjustment;
mod applicant;
mod candidate;
mod comparison;
mod deletion;
mod error;
mod lookup;
mod metrics;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

pub use self::adjustment::Adjustment;
pub use self::applicant::Wish;
use self::applicant::{Applicant, Step};
use self::candidate::Candidate;
pub use self::candidate::{Mention, Submission};
use self::comparison::Comparison;
pub use self::deletion::Deletion;
pub use self::error::RegistryError;
pub use self::lookup::{Pick, Version};
use self::metrics::{Metrics, Outcome};
use crate::cluster::catalog::Change;
use crate::cluster::catalog::schemas::{
    Fingerprint, SchemaChange, SchemaId, Schemas, Settings, Subject, VersionNumber,
};
use crate::cluster::{Metadata, MetadataError, unblock};
use crate::record::schemas::{self as codecs, Schema as CompiledSchema, Source};

/// Schemas that a node compiles or compares at once.
const TURNS: usize = 2;
const TURN_PATIENCE: Duration = Duration::from_secs(20);
/// Well within the time that clients wait, since they try another node after a refusal.
const ELECTION_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct SchemaRegistry {
    metadata: Metadata,
    turns: Arc<Semaphore>,
    /// A crowd of changes queues here, so that the node's other updates wait for one of them at most.
    committing: Arc<Mutex<()>>,
    metrics: Metrics,
}

impl SchemaRegistry {
    pub fn new(metadata: Metadata, registry: &mut Registry) -> SchemaRegistry {
        let metrics = Metrics::register(registry, metadata.watch());
        SchemaRegistry { metadata, turns: Arc::new(Semaphore::new(TURNS)), committing: Arc::default(), metrics }
    }

    /// This node's copy, which needs no majority. It may lack what is new, but it is right about every id that it has.
    pub fn local(&self) -> Arc<Schemas> {
        self.metadata.catalog().schemas.clone()
    }

    /// With every change that any node has acknowledged.
    pub async fn current(&self) -> Result<Arc<Schemas>, RegistryError> {
        if !self.metadata.catch_up().await {
            timeout(ELECTION_PATIENCE, self.metadata.sync()).await.unwrap_or(Err(MetadataError::NoMajority))?;
        }
        Ok(self.local())
    }

    /// Gives the subject's version that has the schema, which may be an old one.
    pub async fn register(
        &self,
        subject: &Subject,
        submission: Submission,
        wish: Wish,
    ) -> Result<Version, RegistryError> {
        let registered = self.admit(subject, submission, wish).await;
        self.metrics.count(match &registered {
            Ok((_, outcome)) => outcome.clone(),
            Err(RegistryError::Incompatible { .. }) => Outcome::INCOMPATIBLE,
            Err(_) => Outcome::REFUSED,
        });
        Ok(registered?.0)
    }

    async fn admit(
        &self,
        subject: &Subject,
        submission: Submission,
        wish: Wish,
    ) -> Result<(Version, Outcome), RegistryError> {
        let mut schemas = self.current().await?;
        let (mut candidate, compiled) = self.compile(&schemas, subject, submission).await?;
        if wish.id.is_none() {
            candidate.twin = self.find_twin(&schemas, subject, &candidate, &compiled).await?;
        }
        let mut applicant = Applicant { subject: subject.clone(), candidate, wish, passed: BTreeSet::new() };
        loop {
            // Most registrations change nothing, and those need not queue with the node's other updates.
            let (changes, mut step) = applicant.plan(&schemas)?;
            if !changes.is_empty() {
                (schemas, step) = self.commit(|schemas| applicant.plan(schemas)).await?;
            }
            match step {
                Step::Known(version) => return Ok((version, Outcome::KNOWN)),
                Step::Created(version) => return Ok((version, Outcome::CREATED)),
                Step::Compare(due) => {
                    let reasons = self.compare(&schemas, &compiled, &due).await?;
                    if !reasons.is_empty() {
                        let (subject, level) = (subject.clone(), comparison::level(&schemas, subject));
                        return Err(RegistryError::Incompatible { subject, level, reasons: reasons.join("; ") });
                    }
                    applicant.passed.extend(due);
                }
            }
        }
    }

    /// The subject's version that has the schema.
    pub async fn look_up(
        &self,
        schemas: &Arc<Schemas>,
        subject: &Subject,
        submission: Submission,
        deleted: bool,
    ) -> Result<Version, RegistryError> {
        Version::pick(schemas, subject, Pick::Latest, deleted)?;
        let (mut candidate, compiled) = self.compile(schemas, subject, submission).await?;
        candidate.twin = self.find_twin(schemas, subject, &candidate, &compiled).await?;
        Version::holding(schemas, subject, &candidate, deleted)
    }

    /// Why the schema is incompatible with one version, or with `None` why it could not be the next. Empty if it fits.
    pub async fn test(
        &self,
        subject: &Subject,
        submission: Submission,
        against: Option<Pick>,
    ) -> Result<Vec<String>, RegistryError> {
        let schemas = self.current().await?;
        let due = match against.map(|pick| Version::pick(&schemas, subject, pick, false)) {
            None => Comparison::due(&schemas, subject),
            Some(Err(_)) if against == Some(Pick::Latest) => Vec::new(),
            Some(version) => Comparison::with(&schemas, &version?),
        };
        let (_, compiled) = self.compile(&schemas, subject, submission).await?;
        self.compare(&schemas, &compiled, &due).await
    }

    /// Gives the versions that went, once no node that answers has them.
    pub async fn delete(&self, deletion: &Deletion) -> Result<Vec<VersionNumber>, RegistryError> {
        let (_, versions) = self.commit(|schemas| deletion.plan(schemas)).await?;
        self.metadata.spread().await;
        Ok(versions)
    }

    /// `None` stands for the whole registry. Gives the settings as they were.
    pub async fn adjust(&self, subject: Option<&Subject>, adjustment: Adjustment) -> Result<Settings, RegistryError> {
        Ok(self.commit(|schemas| adjustment.plan(schemas, subject)).await?.1)
    }

    /// A Protobuf schema as a descriptor in base64. `None` for the other kinds.
    pub async fn serialized(&self, schemas: &Arc<Schemas>, id: SchemaId) -> Result<Option<String>, RegistryError> {
        let schemas = schemas.clone();
        self.work(move || Ok(recall(&schemas, id)?.serialized())).await
    }

    async fn compile(
        &self,
        schemas: &Arc<Schemas>,
        subject: &Subject,
        submission: Submission,
    ) -> Result<(Candidate, Arc<CompiledSchema>), RegistryError> {
        let (schemas, subject) = (schemas.clone(), subject.clone());
        let (candidate, compiled) = self.work(move || submission.compile(&schemas, &subject)).await?;
        Ok((candidate, Arc::new(compiled)))
    }

    async fn find_twin(
        &self,
        schemas: &Arc<Schemas>,
        subject: &Subject,
        candidate: &Candidate,
        compiled: &Arc<CompiledSchema>,
    ) -> Result<Option<Fingerprint>, RegistryError> {
        for other in candidate.possible_twins(schemas, subject) {
            let (schemas, whole, fingerprint) = (schemas.clone(), compiled.clone(), other.fingerprint);
            let is_twin = self.work(move || {
                Ok(codecs::is_written_out(whole.canonical(), &other.text, &Source::all(&schemas, &other.references)))
            });
            if is_twin.await? {
                return Ok(Some(fingerprint));
            }
        }
        Ok(None)
    }

    /// The reasons of the first that fails. Each takes a turn of its own, so that a long history holds up no one else.
    async fn compare(
        &self,
        schemas: &Arc<Schemas>,
        new: &Arc<CompiledSchema>,
        comparisons: &[Comparison],
    ) -> Result<Vec<String>, RegistryError> {
        for &comparison in comparisons {
            let (schemas, new) = (schemas.clone(), new.clone());
            let comparing = self.work(move || {
                let old = recall(&schemas, comparison.id)?;
                Ok(comparison.obstacles(&new, &old))
            });
            let reasons = comparing.await?;
            if !reasons.is_empty() {
                return Ok(reasons);
            }
        }
        Ok(Vec::new())
    }

    /// The turn ends with the job, and not when its caller leaves.
    async fn work<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Result<T, RegistryError> + Send + 'static,
    ) -> Result<T, RegistryError> {
        let Ok(Ok(turn)) = timeout(TURN_PATIENCE, self.turns.clone().acquire_owned()).await else {
            return Err(RegistryError::Busy);
        };
        unblock(move || {
            let _turn = turn;
            job()
        })
        .await
    }

    /// Also gives what the plan was made on.
    async fn commit<T>(
        &self,
        plan: impl Fn(&Schemas) -> Result<(Vec<SchemaChange>, T), RegistryError>,
    ) -> Result<(Arc<Schemas>, T), RegistryError> {
        let _turn = timeout(TURN_PATIENCE, self.committing.lock()).await.map_err(|_| RegistryError::Busy)?;
        let update = self.metadata.update(|catalog| {
            Ok(match plan(&catalog.schemas) {
                Ok((changes, outcome)) => {
                    (changes.into_iter().map(Change::Schemas).collect(), Ok((catalog.schemas.clone(), outcome)))
                }
                Err(error) => (Vec::new(), Err(error)),
            })
        });
        update.await?
    }
}

/// Blocks, unless it is cached.
fn recall(schemas: &Schemas, id: SchemaId) -> Result<Arc<CompiledSchema>, RegistryError> {
    let stored = schemas.by_id(id).expect("the id was found in these schemas");
    codecs::compiled(schemas, stored).map_err(|error| RegistryError::Invalid(stored.kind, error))
}
