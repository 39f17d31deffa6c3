//! What the cluster survives at this moment, in one sentence.

use std::collections::BTreeSet;
use std::fmt;

use crate::cluster::NodeId;
use crate::http::outlook::{Outlook, Replicas};
use crate::http::wording::{nodes, partitions};
use crate::manifest::Name;

pub(super) enum Survival {
    NoMajority {
        down: Vec<NodeId>,
    },
    Electing,
    Offline {
        count: usize,
        down: Vec<NodeId>,
    },
    Alone,
    /// Losing any of the `needed` nodes would stop something: so many partitions at most, or the metadata.
    Exposed {
        needed: Vec<NodeId>,
        partitions: usize,
        /// A topic that asks for only one replica.
        unreplicated: Option<Name>,
    },
    Spare(usize),
}

impl Survival {
    pub fn of(outlook: &Outlook) -> Survival {
        let groups = outlook.partitions().chain([&outlook.metadata]);
        let exposed = |group: &&Replicas| spare_voters(group) == 0;
        match (outlook.offline(), groups.clone().map(spare_voters).min().unwrap_or(0)) {
            _ if !outlook.has_majority() => Survival::NoMajority { down: outlook.down() },
            (count @ 1.., _) => Survival::Offline { count, down: outlook.down() },
            _ if outlook.metadata.leader.is_none() => Survival::Electing,
            _ if outlook.nodes.len() == 1 => Survival::Alone,
            (_, 0) => Survival::Exposed {
                needed: Vec::from_iter(BTreeSet::from_iter(groups.filter(exposed).flat_map(sound_voters))),
                partitions: outlook.partitions().filter(exposed).count(),
                unreplicated: outlook
                    .catalog
                    .topics
                    .values()
                    .find(|it| it.settings.replication == 1)
                    .map(|it| it.name.clone()),
            },
            (_, spare) => Survival::Spare(spare),
        }
    }

    /// For a user who may not know of every topic.
    pub fn unnamed(self) -> Survival {
        match self {
            Survival::Exposed { needed, partitions, .. } => {
                Survival::Exposed { needed, partitions, unreplicated: None }
            }
            other => other,
        }
    }

    pub fn spare_nodes(&self) -> usize {
        if let Survival::Spare(count) = self { *count } else { 0 }
    }
}

fn sound_voters(group: &Replicas) -> impl Iterator<Item = NodeId> {
    group.voters.intersection(&group.in_sync).copied()
}

/// How many of its voters that are in sync the group could lose, and keep a majority of such.
fn spare_voters(group: &Replicas) -> usize {
    sound_voters(group).count().saturating_sub(group.voters.len() / 2 + 1)
}

impl fmt::Display for Survival {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Survival::NoMajority { down } if down.is_empty() => write!(f, "This node is waiting for a majority."),
            Survival::NoMajority { down } => write!(
                f,
                "There is no majority without {}. Bring back what is down; if it is lost for good, see \
                 `fatwood cluster recover`.",
                nodes(down)
            ),
            Survival::Electing => write!(f, "The cluster is electing a leader for its metadata."),
            Survival::Offline { count, down } if down.is_empty() => {
                write!(f, "There is no leader for {}.", partitions(*count))
            }
            Survival::Offline { count, down } => {
                write!(f, "There is no leader for {}, with {} down.", partitions(*count), nodes(down))
            }
            Survival::Alone => write!(f, "This node is alone, so its records are as safe as its disk."),
            Survival::Exposed { needed, partitions: count, unreplicated } => {
                let what = if *count == 0 { "its metadata".to_owned() } else { partitions(*count) };
                let which = if needed.len() == 1 { "" } else { "any of " };
                write!(
                    f,
                    "The cluster does not survive the loss of {which}{}: no voter is spare for {what}.",
                    nodes(needed)
                )?;
                unreplicated.iter().try_for_each(|topic| write!(f, " Topic {topic:?} has replication = 1."))
            }
            Survival::Spare(1) => write!(f, "The cluster survives the loss of any one node."),
            Survival::Spare(count) => write!(f, "The cluster survives the loss of any {count} nodes."),
        }
    }
}
