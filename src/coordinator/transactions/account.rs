//! One transactional id, as a plain state machine: who holds it, and how far its transaction has come.
//!
//! An [`Account`] and its parts are stored forms.

use std::collections::{BTreeMap, BTreeSet};

use fatwood_storage::batch::Verdict;
use serde::{Deserialize, Serialize};

use super::TransactionError;
use crate::cluster::catalog::PartitionId;
use crate::coordinator::Position;
use crate::partition::{Incarnation, Serial, TransactionId};

/// No producer is given this epoch, so there is always one left to fence it with.
const SPENT_EPOCH: i16 = i16::MAX;
const ACCOUNT_OVERHEAD_BYTES: usize = 256;
const ENTRY_OVERHEAD_BYTES: usize = 64;

/// By group, the positions that count once their transaction commits.
pub type Staged = BTreeMap<String, BTreeMap<PartitionId, Position>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub producer: Producer,
    /// The producer that asked for this epoch. If the answer is lost, it asks again.
    asker: Option<Producer>,
    /// That of the coordinator's log when the producer id was given.
    incarnation: Option<Incarnation>,
    pub timeout_ms: i32,
    pub used_ms: i64,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Empty,
    Open(Transaction, Staged),
    /// Until every partition has its marker.
    Ending(Transaction, Verdict),
    Ended(Verdict),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    pub serial: Serial,
    pub began_ms: i64,
    pub partitions: BTreeSet<PartitionId>,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// `claimed` is a producer that wants only a new epoch. `spare_id` is an unused producer id.
    Init {
        timeout_ms: i32,
        claimed: Option<Producer>,
        spare_id: i64,
    },
    /// Opens a transaction if there is none.
    Add {
        producer: Producer,
        partitions: Vec<PartitionId>,
    },
    Stage {
        producer: Producer,
        group: String,
        positions: BTreeMap<PartitionId, Position>,
    },
    End {
        producer: Producer,
        verdict: Verdict,
        witness: Witness,
    },
}

/// What shows that a request to end a transaction is about this one, since Kafka's does not say which it means.
///
/// A client that gives up on a request leaves its connection, and sends it again on another. So a first copy that
/// arrives late comes by a connection that is older than the next transaction, and has had no part in it.
#[derive(Clone, Copy, Debug)]
pub struct Witness {
    pub connected_ms: i64,
    /// The producer's last transaction that the connection has had an answer about.
    pub last_serial: Option<Serial>,
}

#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub now_ms: i64,
    /// For a transaction that opens now.
    pub serial: Serial,
    /// Transactions below this opened under an earlier coordinator.
    pub first_serial: Serial,
    /// That of the coordinator's log, which changes when it is restored or recovered.
    pub incarnation: Option<Incarnation>,
    pub may_commit: bool,
}

impl Witness {
    fn vouches_for(self, open: &Transaction, moment: Moment) -> bool {
        // After a failover, a client may well turn to a connection that it had for other things.
        let has_moved = self.last_serial.is_none() && open.serial < moment.first_serial;
        self.last_serial == Some(open.serial) || self.connected_ms >= open.began_ms || has_moved
    }
}

/// Why a transaction got its verdict.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Committed(Staged),
    Aborted,
    Fenced,
    TimedOut,
}

impl Account {
    /// One that the first [`Action::Init`] gives a producer id.
    pub fn vacant() -> Account {
        let producer = Producer { id: -1, epoch: SPENT_EPOCH };
        Account { producer, asker: None, incarnation: None, timeout_ms: 0, used_ms: 0, phase: Phase::Empty }
    }

    /// Gives the ending that the action has brought about, if any.
    pub fn handle(&mut self, action: Action, moment: Moment) -> Result<Option<Ending>, TransactionError> {
        if let Action::Add { producer, .. } | Action::Stage { producer, .. } | Action::End { producer, .. } = action {
            self.check(producer, moment.incarnation)?;
        }
        match action {
            Action::Init { timeout_ms, claimed, spare_id } => self.init(timeout_ms, claimed, spare_id, moment),
            Action::Add { partitions, .. } => self.add(partitions, moment).map(|()| None),
            Action::Stage { group, positions, .. } => {
                let Phase::Open(_, staged) = &mut self.phase else { return Err(TransactionError::NotOpen) };
                staged.entry(group).or_default().extend(positions);
                Ok(None)
            }
            Action::End { verdict, witness, .. } => self.end(verdict, witness, moment),
        }
    }

    /// Aborts an open transaction that is past its timeout, or whose records a rewind may have lost.
    pub fn handle_timeout(&mut self, moment: Moment) -> Option<Ending> {
        self.is_overdue(moment).then(|| self.fence()).map(|()| Ending::TimedOut)
    }

    pub fn handle_delivered(&mut self, id: TransactionId) {
        if let Phase::Ending(_, verdict) = self.phase
            && self.transaction_id() == Some(id)
        {
            self.phase = Phase::Ended(verdict);
        }
    }

    pub fn is_overdue(&self, moment: Moment) -> bool {
        let Phase::Open(Transaction { began_ms, .. }, _) = self.phase else { return false };
        // During a pause it may only be waiting to commit.
        self.is_spent(moment.incarnation) || moment.may_commit && moment.now_ms - began_ms >= i64::from(self.timeout_ms)
    }

    /// The producer's open transaction.
    pub fn open_for(
        &self,
        producer: Producer,
        incarnation: Option<Incarnation>,
    ) -> Result<&Transaction, TransactionError> {
        self.check(producer, incarnation)?;
        match &self.phase {
            Phase::Open(transaction, _) => Ok(transaction),
            _ => Err(TransactionError::NotOpen),
        }
    }

    /// The one that is open or ending.
    pub fn transaction(&self) -> Option<&Transaction> {
        match &self.phase {
            Phase::Open(transaction, _) | Phase::Ending(transaction, _) => Some(transaction),
            Phase::Empty | Phase::Ended(_) => None,
        }
    }

    pub fn transaction_id(&self) -> Option<TransactionId> {
        self.transaction().map(|&Transaction { serial, .. }| TransactionId { producer: self.producer.id, serial })
    }

    pub fn staged(&self) -> Option<&Staged> {
        if let Phase::Open(_, staged) = &self.phase { Some(staged) } else { None }
    }

    pub fn size_bytes(&self, id: &str) -> usize {
        let partitions = self.transaction().map_or(0, |transaction| transaction.partitions.len());
        let groups = self.staged().into_iter().flatten();
        let texts = groups.flat_map(|(group, all)| all.values().map(|at| at.metadata.len()).chain([group.len()]));
        let staged_bytes: usize = texts.map(|bytes| ENTRY_OVERHEAD_BYTES + bytes).sum();
        ACCOUNT_OVERHEAD_BYTES + id.len() + partitions * ENTRY_OVERHEAD_BYTES + staged_bytes
    }

    /// With a transaction open this only fences it, and must be asked again.
    fn init(
        &mut self,
        timeout_ms: i32,
        claimed: Option<Producer>,
        spare_id: i64,
        moment: Moment,
    ) -> Result<Option<Ending>, TransactionError> {
        let is_retry = claimed.is_some() && claimed == self.asker;
        if claimed.is_some_and(|claimed| !is_retry && claimed != self.producer && self.producer.id >= 0) {
            return Err(TransactionError::Fenced);
        } else if let Phase::Ending(..) = self.phase {
            return Err(TransactionError::Busy);
        }
        self.asker = claimed;
        if let Phase::Open(..) = self.phase {
            self.fence();
            return Ok(Some(Ending::Fenced));
        }
        self.producer.epoch = self.producer.epoch.saturating_add(i16::from(!is_retry));
        // After a rewind the partitions may know later epochs and serials than this log does.
        if self.is_spent(moment.incarnation) {
            (self.producer, self.incarnation) = (Producer { id: spare_id, epoch: 0 }, moment.incarnation);
        }
        (self.phase, self.timeout_ms, self.used_ms) = (Phase::Empty, timeout_ms, moment.now_ms);
        Ok(None)
    }

    fn add(&mut self, partitions: Vec<PartitionId>, moment: Moment) -> Result<(), TransactionError> {
        match &mut self.phase {
            Phase::Open(transaction, _) => transaction.partitions.extend(partitions),
            Phase::Ending(..) => return Err(TransactionError::Busy),
            Phase::Empty | Phase::Ended(_) => {
                let Moment { serial, now_ms: began_ms, .. } = moment;
                let transaction = Transaction { serial, began_ms, partitions: partitions.into_iter().collect() };
                (self.phase, self.asker, self.used_ms) = (Phase::Open(transaction, Staged::new()), None, began_ms);
            }
        }
        Ok(())
    }

    fn end(&mut self, verdict: Verdict, witness: Witness, moment: Moment) -> Result<Option<Ending>, TransactionError> {
        match &self.phase {
            Phase::Open(open, _) if !witness.vouches_for(open, moment) => Err(TransactionError::Doubtful),
            Phase::Open(..) if verdict == Verdict::Commit && !moment.may_commit => Err(TransactionError::Paused),
            Phase::Open(..) => {
                let staged = self.decide(verdict);
                Ok(Some(if verdict == Verdict::Commit { Ending::Committed(staged) } else { Ending::Aborted }))
            }
            Phase::Ending(_, decided) | Phase::Ended(decided) if *decided == verdict => Ok(None),
            _ => Err(TransactionError::NotOpen),
        }
    }

    fn fence(&mut self) {
        self.producer.epoch = self.producer.epoch.saturating_add(1);
        self.decide(Verdict::Abort);
    }

    fn decide(&mut self, verdict: Verdict) -> Staged {
        let Phase::Open(transaction, staged) = std::mem::replace(&mut self.phase, Phase::Empty) else {
            unreachable!("only an open transaction is decided")
        };
        self.phase = Phase::Ending(transaction, verdict);
        staged
    }

    fn check(&self, producer: Producer, incarnation: Option<Incarnation>) -> Result<(), TransactionError> {
        if producer.id != self.producer.id || producer.id < 0 {
            Err(TransactionError::UnknownProducer)
        } else if producer.epoch != self.producer.epoch || self.is_spent(incarnation) {
            Err(TransactionError::Fenced)
        } else {
            Ok(())
        }
    }

    fn is_spent(&self, incarnation: Option<Incarnation>) -> bool {
        self.producer.epoch == SPENT_EPOCH || self.incarnation != incarnation
    }
}
