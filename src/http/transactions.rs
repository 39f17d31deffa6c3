//! `GET /api/transactions`: the transactional ids, and what each has open.

use std::collections::{BTreeMap, HashMap};

use axum::extract::State;
use axum::{Extension, Json};
use serde::Serialize;

use super::error::{ErrorBody, ErrorKind};
use super::rights::sees_topic;
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::Metadata;
use crate::cluster::catalog::TopicId;
use crate::coordinator::{Coordinator, TransactionListing, TransactionState, TransactionSummary};
use crate::manifest::Name;

#[derive(Serialize)]
pub struct Transactions {
    transactions: Vec<Transaction>,
    /// How many found no room.
    omitted: usize,
}

#[derive(Serialize)]
struct Transaction {
    id: String,
    state: &'static str,
    producer_id: i64,
    epoch: i16,
    timeout_ms: i32,
    used_ms: i64,
    began_ms: Option<i64>,
    /// By topic.
    partitions: BTreeMap<Name, Vec<u32>>,
}

pub async fn list(
    State((coordinator, metadata)): State<(Coordinator, Metadata)>,
    Extension(pass): Extension<Pass>,
) -> Result<Json<Transactions>, ErrorBody> {
    let (listing, _) = tokio::join!(coordinator.find_transactions(), metadata.catch_up());
    let TransactionListing { transactions, omitted } =
        listing.map_err(|error| ErrorBody::new(ErrorKind::Unavailable, error))?;
    let catalog = metadata.catalog();
    let topics = catalog.topics.values().filter(|topic| sees_topic(&pass, &topic.name));
    let names = HashMap::from_iter(topics.map(|topic| (topic.id, &topic.name)));
    let seen =
        transactions.into_iter().filter(|it| pass.allows(Operation::Describe, Resource::TransactionalId(&it.id)));
    let transactions = seen.map(|summary| Transaction::new(summary, &names)).collect();
    // Which of the omissions the caller may know of is not known.
    Ok(Json(Transactions { transactions, omitted: if pass.is_admin() { omitted } else { 0 } }))
}

impl Transaction {
    /// The partitions of topics that are not in `names` are left out.
    fn new(summary: TransactionSummary, names: &HashMap<TopicId, &Name>) -> Transaction {
        let TransactionSummary { id, producer, state, timeout_ms, used_ms, began_ms, partitions: added } = summary;
        let state = match state {
            TransactionState::Empty => "empty",
            TransactionState::Ongoing => "open",
            TransactionState::PrepareCommit => "committing",
            TransactionState::PrepareAbort => "aborting",
            TransactionState::CompleteCommit => "committed",
            TransactionState::CompleteAbort => "aborted",
        };
        let mut partitions = BTreeMap::<Name, Vec<u32>>::new();
        for (name, index) in added.iter().filter_map(|id| Some((*names.get(&id.topic)?, id.index))) {
            partitions.entry(name.clone()).or_default().push(index);
        }
        let (producer_id, epoch) = (producer.id, producer.epoch);
        Transaction { id, state, producer_id, epoch, timeout_ms, used_ms, began_ms, partitions }
    }
}
