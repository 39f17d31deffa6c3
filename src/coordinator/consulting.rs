//! What any node asks the coordinator about groups and transactions, wherever that is.

use std::collections::HashSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::offsets::Table;
use super::transactions::Account;
use super::{Coordinator, GroupError, Listing, Producer, TransactionError, TransactionListing};
use crate::cluster::catalog::PartitionId;
use crate::cluster::peers::{Call, Lane};
use crate::partition::{Serial, TransactionId};

const ANSWER_PATIENCE: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A producer's connection waits meanwhile, and it tries again by itself.
const VOUCH_PATIENCE: Duration = Duration::from_secs(1);
/// Several elections long.
const PAUSE_PATIENCE: Duration = Duration::from_secs(10);
const RENEWAL_PERIOD: Duration = Duration::from_secs(1);

const MOVING: &str = "it is moving to another node";

type Answer<T> = Result<T, TransactionError>;

trait Message: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Send + Sync + 'static> Message for T {}

trait Question: Message + Clone {
    const NAME: &'static str;
    /// Whether it waits by itself for a new coordinator to have read its log.
    const TAKES_SEAT: bool = false;
    type Answer: Message;
    /// How an error travels.
    type Refusal: Message + From<TransactionError> + Into<TransactionError>;

    /// On the coordinator.
    fn answer(self, coordinator: &Coordinator) -> impl Future<Output = Answer<Self::Answer>> + Send;
}

#[derive(Serialize, Deserialize)]
struct Asked<Q>(Q);

impl<Q: Question> Call for Asked<Q> {
    const NAME: &'static str = Q::NAME;
    const LANE: Lane = Lane::Data;
    type Answer = Result<Q::Answer, Q::Refusal>;
}

/// The coordinator's word that it will end this transaction in these partitions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Voucher {
    pub serial: Serial,
    pub partitions: HashSet<PartitionId>,
}

impl Coordinator {
    /// What [`Coordinator::groups`] gives on the coordinator.
    pub async fn find_groups(&self) -> Result<Listing, GroupError> {
        if self.is_unused().await {
            return Ok(Listing::default());
        }
        self.ask_leader(ListGroups {}).await.map_err(|error| GroupError::Unavailable(Reason::from(error).0))
    }

    /// Which of `partitions` the producer has added to its open transaction. That may have ended by now.
    pub async fn vouch(&self, id: &str, producer: Producer, partitions: HashSet<PartitionId>) -> Answer<Voucher> {
        if self.is_unused().await {
            return Err(TransactionError::UnknownProducer);
        }
        self.consult(Vouch { id: id.to_owned(), producer, partitions }, VOUCH_PATIENCE).await
    }

    pub async fn find_transactions(&self) -> Answer<TransactionListing> {
        if self.is_unused().await {
            Ok(TransactionListing::default())
        } else {
            self.consult(List, Duration::ZERO).await
        }
    }

    /// Does `work` while no transaction commits, and every commit that was decided is in the coordinator's log. `None`
    /// if that may not have lasted, as when the coordinator has changed. If it is given up, the pause lapses by itself.
    pub async fn without_commits<T>(&self, work: impl Future<Output = T>) -> Answer<Option<T>> {
        let token = rand::random();
        self.consult(BeginPause(token), PAUSE_PATIENCE).await?;
        let renewing = async {
            loop {
                sleep(RENEWAL_PERIOD).await;
                drop(self.consult(RenewPause(token), Duration::ZERO).await);
            }
        };
        let done = tokio::select! {
            done = work => done,
            never = renewing => never,
        };
        Ok((self.consult(EndPause(token), Duration::ZERO).await == Ok(true)).then_some(done))
    }

    /// Those of `open` that the coordinator will never end.
    pub(super) async fn find_orphans(&self, open: HashSet<TransactionId>) -> Answer<HashSet<TransactionId>> {
        if self.is_unused().await { Ok(open) } else { self.consult(FindOrphans(open), Duration::ZERO).await }
    }

    pub(super) fn take_questions(&self) {
        self.take::<ListGroups>();
        self.take::<Vouch>();
        self.take::<List>();
        self.take::<BeginPause>();
        self.take::<RenewPause>();
        self.take::<EndPause>();
        self.take::<FindOrphans>();
    }

    fn take<Q: Question>(&self) {
        let coordinator = self.clone();
        self.metadata.peers().answer(move |_, Asked::<Q>(question)| {
            let coordinator = coordinator.clone();
            async move {
                if !Q::TAKES_SEAT {
                    coordinator.take_seat().await.map_err(TransactionError::from)?;
                }
                Ok(question.answer(&coordinator).await?)
            }
        });
    }

    async fn consult<Q: Question>(&self, question: Q, patience: Duration) -> Answer<Q::Answer> {
        let deadline = Instant::now() + patience;
        loop {
            let reason = match self.ask_leader(question.clone()).await {
                Err(TransactionError::NotCoordinator) => MOVING.to_owned(),
                Err(TransactionError::Unavailable(reason)) => reason,
                answer => return answer,
            };
            if Instant::now() >= deadline {
                return Err(TransactionError::Unavailable(reason));
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn ask_leader<Q: Question>(&self, question: Q) -> Answer<Q::Answer> {
        let unavailable = TransactionError::Unavailable;
        let leader = self.office.holder().ok_or_else(|| unavailable("this node can reach none".to_owned()))?;
        let answer = timeout(ANSWER_PATIENCE, self.metadata.peers().call(leader, Asked(question))).await;
        let answer = answer.map_err(|_| unavailable(format!("node {leader} does not answer")))?;
        answer.map_err(|error| unavailable(error.to_string()))?.map_err(Into::into)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct ListGroups {}

impl Question for ListGroups {
    const NAME: &'static str = "coordinator.list_groups";
    const TAKES_SEAT: bool = true;
    type Answer = Listing;
    type Refusal = Reason;

    async fn answer(self, coordinator: &Coordinator) -> Answer<Listing> {
        Ok(coordinator.groups().await?)
    }
}

/// Why the coordinator is not available, as a bare text.
#[derive(Serialize, Deserialize)]
struct Reason(String);

impl From<TransactionError> for Reason {
    fn from(error: TransactionError) -> Reason {
        Reason(if let TransactionError::Unavailable(reason) = error { reason } else { MOVING.to_owned() })
    }
}

impl From<Reason> for TransactionError {
    fn from(Reason(reason): Reason) -> TransactionError {
        TransactionError::Unavailable(reason)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Vouch {
    id: String,
    producer: Producer,
    partitions: HashSet<PartitionId>,
}

impl Question for Vouch {
    const NAME: &'static str = "coordinator.vouch";
    type Answer = Voucher;
    type Refusal = TransactionError;

    /// Only a refusal needs a majority's word. A partition refuses an outdated voucher itself, and is asked again.
    async fn answer(self, coordinator: &Coordinator) -> Answer<Voucher> {
        let (asked, incarnation) = (self.partitions.len(), coordinator.office.incarnation()?);
        let look = move |table: &Table| {
            let account = table.book.get(&self.id).ok_or(TransactionError::UnknownProducer)?;
            let open = account.open_for(self.producer, incarnation)?;
            let partitions = self.partitions.iter().copied().filter(|id| open.partitions.contains(id)).collect();
            Ok(Voucher { serial: open.serial, partitions })
        };
        match coordinator.offsets.reserve().await?.glance(look.clone()).await? {
            Ok(voucher) if voucher.partitions.len() == asked => Ok(voucher),
            _ => coordinator.offsets.reserve().await?.read(look).await?,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct List;

impl Question for List {
    const NAME: &'static str = "coordinator.list_transactions";
    type Answer = TransactionListing;
    type Refusal = TransactionError;

    async fn answer(self, coordinator: &Coordinator) -> Answer<TransactionListing> {
        Ok(coordinator.offsets.reserve().await?.glance(|table| TransactionListing::of(&table.book)).await?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct BeginPause(u64);

impl Question for BeginPause {
    const NAME: &'static str = "coordinator.begin_pause";
    type Answer = ();
    type Refusal = TransactionError;

    /// The read waits behind any round that began before the pause.
    async fn answer(self, coordinator: &Coordinator) -> Answer<()> {
        coordinator.sessions.with_pauses(|pauses, now| pauses.begin(self.0, now))?;
        Ok(coordinator.offsets.reserve().await?.read(|_| ()).await?)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct RenewPause(u64);

impl Question for RenewPause {
    const NAME: &'static str = "coordinator.renew_pause";
    type Answer = ();
    type Refusal = TransactionError;

    async fn answer(self, coordinator: &Coordinator) -> Answer<()> {
        coordinator.sessions.with_pauses(|pauses, now| pauses.renew(self.0, now))?;
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct EndPause(u64);

impl Question for EndPause {
    const NAME: &'static str = "coordinator.end_pause";
    type Answer = bool;
    type Refusal = TransactionError;

    /// The read shows that no other node has become the coordinator meanwhile.
    async fn answer(self, coordinator: &Coordinator) -> Answer<bool> {
        let (sitting, has_lasted) = coordinator.sessions.with_pauses(|pauses, _| pauses.end(self.0))?;
        coordinator.offsets.reserve().await?.read(|_| ()).await?;
        Ok(has_lasted && coordinator.sessions.with_pauses(|_, _| ())?.0 == sitting)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct FindOrphans(HashSet<TransactionId>);

impl Question for FindOrphans {
    const NAME: &'static str = "coordinator.find_orphans";
    type Answer = HashSet<TransactionId>;
    type Refusal = TransactionError;

    async fn answer(self, coordinator: &Coordinator) -> Answer<HashSet<TransactionId>> {
        let unknown = move |table: &Table| {
            let known = table.book.active().map(|(_, account)| account).filter_map(Account::transaction_id);
            &self.0 - &known.collect()
        };
        Ok(coordinator.offsets.reserve().await?.read(unknown).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_listing_of_groups_keeps_its_form_between_nodes() {
        let refused: <Asked<ListGroups> as Call>::Answer = Err(TransactionError::NotCoordinator.into());
        let sent = serde_json::to_string(&(Asked(ListGroups {}), refused)).unwrap();
        assert_eq!(sent, r#"[{},{"Err":"it is moving to another node"}]"#);
    }
}
