//! Divides the partitions of a group's topics among its members.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::cluster::catalog::{PartitionId, TopicId};
use crate::coordinator::GroupError;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Assignor {
    /// Evens out the members' counts, and moves as few partitions as that takes.
    #[default]
    Uniform,
    /// Cuts each topic into runs, so that topics of one size have equal indexes with the same member.
    Range,
}

pub type Share = BTreeSet<PartitionId>;

/// A member, as an assignor sees it.
pub struct Claim<'a> {
    /// With the number of partitions in each.
    pub topics: &'a BTreeMap<TopicId, u32>,
    pub earlier: &'a Share,
}

impl Assignor {
    pub fn name(self) -> &'static str {
        match self {
            Assignor::Uniform => "uniform",
            Assignor::Range => "range",
        }
    }

    /// A share for each claim. Every partition of a topic that any claims is in exactly one.
    pub fn assign(self, claims: &[Claim]) -> Vec<Share> {
        match self {
            Assignor::Uniform => uniform(claims),
            Assignor::Range => range(claims),
        }
    }
}

impl FromStr for Assignor {
    type Err = GroupError;

    fn from_str(name: &str) -> Result<Assignor, GroupError> {
        [Assignor::Uniform, Assignor::Range].into_iter().find(|it| it.name() == name).ok_or(GroupError::UnknownAssignor)
    }
}

/// Each topic and its size, with the places of the claims on it.
fn audiences(claims: &[Claim]) -> Vec<((TopicId, u32), Vec<usize>)> {
    let mut audiences = BTreeMap::<_, Vec<usize>>::new();
    for (place, claim) in claims.iter().enumerate() {
        claim.topics.iter().for_each(|(&topic, &size)| audiences.entry((topic, size)).or_default().push(place));
    }
    audiences.into_iter().collect()
}

fn range(claims: &[Claim]) -> Vec<Share> {
    let mut shares = vec![Share::new(); claims.len()];
    for ((topic, size), audience) in audiences(claims) {
        let (each, spare) = (size as usize / audience.len(), size as usize % audience.len());
        let mut partitions = (0..size).map(|index| PartitionId { topic, index });
        for (rank, place) in audience.into_iter().enumerate() {
            shares[place].extend(partitions.by_ref().take(each + usize::from(rank < spare)));
        }
    }
    shares
}

fn uniform(claims: &[Claim]) -> Vec<Share> {
    let mut kept = HashSet::new();
    let keep = |claim: &Claim| {
        let is_wanted = |id: &PartitionId| claim.topics.get(&id.topic).is_some_and(|&size| id.index < size);
        claim.earlier.iter().copied().filter(|id| is_wanted(id) && kept.insert(*id)).collect()
    };
    let mut shares: Vec<Share> = claims.iter().map(keep).collect();

    // Topics with few takers go first, and the others then fill the gaps.
    let mut audiences = audiences(claims);
    audiences.sort_by_key(|(_, audience)| audience.len());
    for ((topic, size), audience) in audiences {
        let mut loads = BinaryHeap::from_iter(audience.into_iter().map(|place| Reverse((shares[place].len(), place))));
        for id in (0..size).map(|index| PartitionId { topic, index }).filter(|id| !kept.contains(id)) {
            let Reverse((load, place)) = loads.pop().expect("a topic is here because it is claimed");
            shares[place].insert(id);
            loads.push(Reverse((load + 1, place)));
        }
    }
    while level(claims, &mut shares) {}
    shares
}

/// Has the most loaded members give to the least loaded that can take from them. Returns whether any did.
/// Each move lowers the sum of the squares of the loads, so they come to an end.
fn level(claims: &[Claim], shares: &mut [Share]) -> bool {
    let mut loads = BTreeSet::from_iter(shares.iter().enumerate().map(|(place, share)| (share.len(), place)));
    let mut moved = false;
    while let Some((load, giver)) = loads.pop_last() {
        let gift = loads
            .iter()
            .take_while(|(lighter, _)| lighter + 1 < load)
            .find_map(|&(lighter, taker)| Some((lighter, taker, last_among(&shares[giver], claims[taker].topics)?)));
        if let Some((lighter, taker, id)) = gift {
            shares[giver].remove(&id);
            shares[taker].insert(id);
            loads.remove(&(lighter, taker));
            loads.extend([(load - 1, giver), (lighter + 1, taker)]);
            moved = true;
        }
    }
    moved
}

/// Takes a step for each topic that it passes over, not for each partition.
fn last_among(share: &Share, topics: &BTreeMap<TopicId, u32>) -> Option<PartitionId> {
    let mut last = *share.last()?;
    loop {
        let (&topic, _) = topics.range(..=last.topic).next_back()?;
        last = *share.range(..=PartitionId { topic, index: u32::MAX }).next_back()?;
        if last.topic == topic {
            return Some(last);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use uuid::Uuid;

    use super::*;

    type Topics = BTreeMap<TopicId, u32>;

    /// Those of `sizes` whose bit is set in `mask`.
    fn topics(sizes: &[u32], mask: u8) -> Topics {
        let chosen = sizes.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
        chosen.map(|(bit, &size)| (TopicId(Uuid::from_u128(bit as u128)), size)).collect()
    }

    fn assign(assignor: Assignor, wanted: &[Topics], earlier: &[Share]) -> Vec<Share> {
        let none = Share::new();
        let claims =
            wanted.iter().enumerate().map(|(at, topics)| Claim { topics, earlier: earlier.get(at).unwrap_or(&none) });
        assignor.assign(&Vec::from_iter(claims))
    }

    #[test]
    fn range_gives_a_member_the_same_run_of_each_topic() {
        let shares = assign(Assignor::Range, &vec![topics(&[5, 5], 0b11); 2], &[]);
        let indexes = Vec::from_iter(shares.iter().map(|share| Vec::from_iter(share.iter().map(|id| id.index))));
        assert_eq!(indexes, [vec![0, 1, 2, 0, 1, 2], vec![3, 4, 3, 4]]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn each_partition_goes_to_one_subscriber_and_uniform_leaves_nothing_to_level(
            sizes in prop::collection::vec(1..12u32, 4),
            rounds in prop::collection::vec(prop::collection::vec(0..16u8, 1..7), 1..4),
            assignor in prop::sample::select(&[Assignor::Uniform, Assignor::Range][..]),
        ) {
            let mut shares = Vec::new();
            for masks in rounds {
                let wanted = Vec::from_iter(masks.iter().map(|&mask| topics(&sizes, mask)));
                shares = assign(assignor, &wanted, &shares);
                let all = topics(&sizes, masks.iter().fold(0, |all, mask| all | mask));
                let all = all.into_iter().flat_map(|(topic, size)| (0..size).map(move |index| PartitionId { topic, index }));
                let mut given = Vec::from_iter(shares.iter().flatten().copied());
                given.sort();
                prop_assert_eq!(given, Vec::from_iter(all));
                for (share, own) in shares.iter().zip(&wanted) {
                    prop_assert!(share.iter().all(|id| own.contains_key(&id.topic)));
                    for (other, theirs) in shares.iter().zip(&wanted).filter(|_| assignor == Assignor::Uniform) {
                        let could_take = share.iter().any(|id| theirs.contains_key(&id.topic));
                        prop_assert!(!could_take || share.len() <= other.len() + 1);
                    }
                }
                prop_assert_eq!(&assign(assignor, &wanted, &shares), &shares);
            }
        }

        #[test]
        fn among_equals_only_the_share_of_the_one_that_comes_or_goes_moves(
            sizes in prop::collection::vec(1..30u32, 3),
            members in 1..9usize,
        ) {
            let wanted = vec![topics(&sizes, 0b111); members + 1];
            let before = assign(Assignor::Uniform, &wanted[1..], &[]);
            let joined = assign(Assignor::Uniform, &wanted, &before);
            prop_assert!(before.iter().zip(&joined).all(|(before, after)| after.is_subset(before)));
            let left = assign(Assignor::Uniform, &wanted[1..], &joined[1..]);
            prop_assert!(joined[1..].iter().zip(&left).all(|(before, after)| after.is_superset(before)));
        }
    }
}
