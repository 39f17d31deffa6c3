//! One member of the consumer protocol: what it reads, what it holds, and its way from there to its target.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::assignor::Share;
use super::pattern::Matches;
use super::{Assignor, Beat, Sight};
use crate::cluster::catalog::{Catalog, PartitionId, TopicId};
use crate::coordinator::limits::{CONSUMER_SESSION_TIMEOUT, REBALANCE_TIMEOUT_MAX, REBALANCE_TIMEOUT_MIN};
use crate::coordinator::{Client, Generation};

/// Charged for each member on top of its variable parts, and for each topic or partition that it names.
const MEMBER_OVERHEAD_BYTES: usize = 1024;
const ENTRY_BYTES: usize = 48;

/// The partitions that any member of a group holds.
pub type Taken = HashSet<PartitionId>;

/// What a member says about itself. This is a stored form: its fields cannot change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub instance: Option<String>,
    pub rack: Option<String>,
    pub client: Client,
    pub topics: BTreeSet<String>,
    pub pattern: Option<String>,
    pub assignor: Option<Assignor>,
    pub rebalance_timeout: Duration,
}

/// What the next coordinator must know of a member. This too is a stored form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedMember {
    pub profile: Arc<Profile>,
    pub epoch: Generation,
    /// What it sends if the answer with its epoch was lost.
    pub previous_epoch: Generation,
    /// No other member can have these. Each has the epoch in which this one got it.
    pub held: BTreeMap<PartitionId, Generation>,
    /// Those of `held` that it has been told to give up.
    pub revoking: Share,
    /// A static member whose process has left, and whose partitions wait for the next.
    pub away: bool,
}

pub struct Member {
    pub saved: SavedMember,
    /// Those that its subscription comes to, with their sizes.
    pub topics: BTreeMap<TopicId, u32>,
    pub target: Share,
    /// Whether it has said that it owns exactly its assignment.
    pub agrees: bool,
    /// The version of the catalog that `topics` is from.
    resolved_in: Option<u64>,
    /// Unknown until it speaks to this coordinator. It is given nothing before then.
    sight: Option<Sight>,
    heard_at: Instant,
    revoke_by: Option<Instant>,
    profile_bytes: usize,
}

impl Profile {
    /// With what `beat` changes, if it has any such field.
    pub fn after(&self, beat: &Beat) -> Option<Profile> {
        let Beat { caller, client, rack, rebalance_timeout, topics, pattern, assignor, .. } = beat;
        if rack.is_none() && rebalance_timeout.is_none() && topics.is_none() && pattern.is_none() && assignor.is_none()
        {
            return None;
        }
        let rebalance_timeout = rebalance_timeout.unwrap_or(self.rebalance_timeout);
        Some(Profile {
            instance: caller.identity.instance.as_ref().or(self.instance.as_ref()).cloned(),
            rack: rack.as_ref().or(self.rack.as_ref()).cloned(),
            client: client.clone(),
            topics: topics.as_ref().unwrap_or(&self.topics).clone(),
            pattern: pattern.as_ref().or(self.pattern.as_ref()).filter(|text| !text.is_empty()).cloned(),
            assignor: assignor.or(self.assignor),
            rebalance_timeout: rebalance_timeout.clamp(REBALANCE_TIMEOUT_MIN, REBALANCE_TIMEOUT_MAX),
        })
    }

    pub fn size_bytes(&self) -> usize {
        let texts = [&self.instance, &self.rack, &self.pattern].into_iter().flatten().chain(&self.topics);
        MEMBER_OVERHEAD_BYTES + self.client.size_bytes() + texts.map(|text| ENTRY_BYTES + text.len()).sum::<usize>()
    }
}

impl SavedMember {
    /// What it is told to own.
    pub fn assigned(&self) -> Share {
        self.held.keys().filter(|id| !self.revoking.contains(id)).copied().collect()
    }

    pub fn size_bytes(&self) -> usize {
        self.profile.size_bytes() + self.held.len() * ENTRY_BYTES
    }
}

impl Member {
    pub fn new(now: Instant, saved: SavedMember) -> Member {
        Member {
            topics: BTreeMap::new(),
            target: saved.assigned(),
            agrees: false,
            resolved_in: None,
            sight: None,
            heard_at: now,
            revoke_by: (!saved.revoking.is_empty()).then(|| now + saved.profile.rebalance_timeout),
            profile_bytes: saved.profile.size_bytes(),
            saved,
        }
    }

    pub fn set_profile(&mut self, profile: Profile) {
        (self.profile_bytes, self.resolved_in) = (profile.size_bytes(), None);
        self.saved.profile = Arc::new(profile);
    }

    pub fn hear(&mut self, now: Instant, beat: &Beat) {
        self.heard_at = now;
        if self.sight.replace(Arc::clone(&beat.sight)).is_none() || beat.joins() {
            self.resolved_in = None;
        }
    }

    /// When it is removed, unless it is heard from or gives up what it must.
    pub fn deadline(&self) -> Instant {
        let session_end = self.heard_at + CONSUMER_SESSION_TIMEOUT;
        self.revoke_by.map_or(session_end, |revoke_by| revoke_by.min(session_end))
    }

    pub fn size_bytes(&self) -> usize {
        self.profile_bytes + (self.topics.len() + self.target.len() + self.saved.held.len()) * ENTRY_BYTES
    }

    pub fn has_target(&self) -> bool {
        self.saved.revoking.is_empty() && self.saved.held.keys().eq(&self.target)
    }

    /// Brings its topics up to the catalog, and returns whether they changed.
    pub fn resolve(&mut self, matches: &mut Matches) -> bool {
        let (catalog, profile) = (matches.catalog, &self.saved.profile);
        if self.resolved_in.replace(catalog.version) == Some(catalog.version) {
            return false;
        }
        let named = profile.topics.iter().filter_map(|name| catalog.topics.get(name.as_str()));
        let matched = profile.pattern.as_ref().map(|pattern| matches.of(pattern)).unwrap_or_default().iter().copied();
        let seen = matched.filter(|topic| self.sight.as_ref().is_none_or(|sees| sees(topic.name.as_str())));
        let topics = BTreeMap::from_iter(named.chain(seen).map(|topic| (topic.id, topic.settings.partitions)));
        let changed = topics != self.topics;
        self.topics = topics;
        changed
    }

    /// Frees what it was told to give up, and returns whether there was any.
    pub fn finish_revoking(&mut self, taken: &mut Taken) -> bool {
        self.revoke_by = None;
        let revoked = std::mem::take(&mut self.saved.revoking);
        self.release(taken, |id| revoked.contains(id))
    }

    /// Returns whether any was freed.
    pub fn release(&mut self, taken: &mut Taken, is_free: impl Fn(&PartitionId) -> bool) -> bool {
        let before = self.saved.held.len();
        self.saved.held.extract_if(.., |id, _| is_free(id)).for_each(|(id, _)| _ = taken.remove(&id));
        self.saved.held.len() < before
    }

    /// One step towards its target, and whether that changed its assignment. It first gives up what is no longer its
    /// own, in its old epoch. Only then does it enter the group's, and take what others have let go.
    pub fn reconcile(&mut self, now: Instant, epoch: Generation, taken: &mut Taken, catalog: &Catalog) -> bool {
        if !self.saved.revoking.is_empty() {
            return false;
        }
        let mut surplus = Share::from_iter(self.saved.held.keys().filter(|id| !self.target.contains(id)).copied());
        let mut changed = !surplus.is_empty();
        if changed {
            // Nobody waits for these, and a client that never learnt their topic's name would never report them gone.
            let mut deleted = BTreeSet::from_iter(surplus.iter().map(|id| id.topic));
            deleted.retain(|&topic| catalog.has_deleted(topic));
            self.release(taken, |id| deleted.contains(&id.topic));
            surplus.retain(|id| !deleted.contains(&id.topic));
        }
        if !surplus.is_empty() {
            (self.saved.revoking, self.revoke_by) = (surplus, Some(now + self.saved.profile.rebalance_timeout));
            return true;
        }
        for &id in self.target.iter().filter(|&&id| taken.insert(id)) {
            self.saved.held.insert(id, epoch);
            changed = true;
        }
        self.saved.epoch = epoch;
        changed
    }
}
