//! Which faults strike which hosts, and when. It follows from the seed alone.
//!
//! Faults are dealt from shuffled decks into rounds, within which they overlap. The first deck has every kind.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::relay::{Link, Weather};

pub const HOSTS: usize = 5;
/// The first hosts, which make up the cluster at the start.
pub const FOUNDERS: usize = 3;
const ROUND_SIZES: [usize; 6] = [1, 2, 3, 4, 4, 5];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Kill,
    KillTwo,
    KillAll,
    Terminate,
    ShortPause,
    LongPause,
    Isolate,
    Deafen,
    Mute,
    CutLink,
    CutOneWay,
    Loss,
    Rebalance,
    Add,
    RemoveLive,
    RemoveDead,
    Wipe,
}

use Kind::*;

/// These pass by themselves.
const TROUBLES: [Kind; 13] = [
    Kill, KillTwo, KillAll, Terminate, ShortPause, LongPause, Isolate, Deafen, Mute, CutLink, CutOneWay, Loss,
    Rebalance,
];
/// These leave as many members as they found.
const CHANGES: [Kind; 5] = [Add, Add, RemoveLive, RemoveDead, Wipe];
pub const FIRST_DECK: usize = TROUBLES.len() + CHANGES.len();

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub hosts: Vec<usize>,
    /// From the start of the round.
    pub after: Duration,
    pub lasts: Duration,
    pub weather: Weather,
}

/// The change of members begins first, and the troubles strike while replicas move. No two signal one process.
#[derive(Debug, Default, PartialEq)]
pub struct Round {
    pub change: Option<(Kind, usize)>,
    pub troubles: Vec<Fault>,
}

pub fn schedule(seed: u64, faults: usize) -> Vec<Round> {
    let (random, members) = (StdRng::seed_from_u64(seed), (0..FOUNDERS).collect());
    let mut dealer = Dealer { random, deck: [&TROUBLES[..], &CHANGES].concat(), members, members_min: FOUNDERS };
    dealer.deck.shuffle(&mut dealer.random);
    let (mut rounds, mut dealt) = (Vec::new(), 0);
    while dealt < faults {
        let round = dealer.round();
        dealt += round.kinds().count();
        rounds.push(round);
    }
    rounds
}

impl Round {
    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.change.map(|(kind, _)| kind).into_iter().chain(self.troubles.iter().map(|fault| fault.kind))
    }
}

impl Kind {
    /// Whether it is done with signals to its hosts' processes.
    pub fn signals(self) -> bool {
        matches!(self, Kill | KillTwo | KillAll | Terminate | ShortPause | LongPause)
    }

    /// In milliseconds. A node counts as gone after 800 of silence.
    fn duration(self) -> Range<u64> {
        match self {
            Terminate | Rebalance => 0..500,
            ShortPause => 100..700,
            Kill | KillTwo | KillAll => 0..1600,
            _ => 1100..2400,
        }
    }
}

impl Fault {
    pub fn links(&self) -> Vec<Link> {
        let strikes = |&(from, to): &Link| match (self.kind, &self.hosts[..]) {
            (Deafen, &[host]) => to == host,
            (Mute, &[host]) => from == host,
            (CutOneWay, &[one, other]) => (from, to) == (one, other),
            (CutLink, ends) => ends.contains(&from) && ends.contains(&to),
            (_, hosts) => hosts.contains(&from) || hosts.contains(&to),
        };
        (0..HOSTS).flat_map(|from| (0..HOSTS).map(move |to| (from, to))).filter(strikes).collect()
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let change = self.change.map(|(kind, host)| format!("{kind:?} [{host}]"));
        let trouble = |Fault { kind, hosts, after, lasts, .. }: &Fault| {
            format!("{kind:?} {hosts:?} {}..{} ms", after.as_millis(), (*after + *lasts).as_millis())
        };
        f.write_str(&Vec::from_iter(change.into_iter().chain(self.troubles.iter().map(trouble))).join(", "))
    }
}

struct Dealer {
    random: StdRng,
    deck: Vec<Kind>,
    members: Vec<usize>,
    /// Two nodes have one voter, and so no failover to test. Only some decks go there.
    members_min: usize,
}

impl Dealer {
    fn round(&mut self) -> Round {
        if self.deck.is_empty() {
            self.deck = [&TROUBLES[..], &TROUBLES, &[Kill, Kill, Isolate, Loss], &CHANGES].concat();
            self.deck.shuffle(&mut self.random);
            self.members_min = if self.random.random_ratio(1, 3) { 2 } else { FOUNDERS };
        }
        let size = *ROUND_SIZES.choose(&mut self.random).unwrap();
        let change = (0..size).find_map(|card| self.change(card));
        let mut round = Round { change, troubles: Vec::new() };
        let mut card = 0;
        while card < self.deck.len() && round.kinds().count() < size {
            match self.trouble(self.deck[card], &round) {
                Some(fault) => {
                    self.deck.remove(card);
                    round.troubles.push(fault);
                }
                None => card += 1,
            }
        }
        if round == Round::default() {
            round.change = (0..self.deck.len()).find_map(|card| self.change(card));
        }
        round
    }

    /// Plays the card, if it is a change that the cluster is promised to survive.
    fn change(&mut self, card: usize) -> Option<(Kind, usize)> {
        let (kind, count) = (*self.deck.get(card)?, self.members.len());
        let host = match kind {
            Add => {
                let spare = (0..HOSTS).find(|host| !self.members.contains(host))?;
                self.members.push(spare);
                spare
            }
            RemoveLive | RemoveDead if count > self.members_min => {
                self.members.remove(self.random.random_range(0..count))
            }
            Wipe if count >= FOUNDERS => *self.members.choose(&mut self.random)?,
            _ => return None,
        };
        self.deck.remove(card);
        Some((kind, host))
    }

    fn trouble(&mut self, kind: Kind, round: &Round) -> Option<Fault> {
        let count = match kind {
            Add | RemoveLive | RemoveDead | Wipe => return None,
            Rebalance => 0,
            KillTwo | CutLink | CutOneWay => 2,
            KillAll => self.members.len(),
            Loss => *[1, self.members.len()].choose(&mut self.random)?,
            _ => 1,
        };
        let signalled = round.troubles.iter().filter(|fault| fault.kind.signals()).flat_map(|fault| &fault.hosts);
        let taken = Vec::from_iter(signalled.copied().chain(round.change.map(|(_, host)| host)));
        let mut hosts = self.members.clone();
        hosts.retain(|host| !(kind.signals() && taken.contains(host)));
        hosts.shuffle(&mut self.random);
        let hosts = hosts.get(..count)?.to_vec();

        let [after, lasts, delay_max] =
            [0..500, kind.duration(), 5..80].map(|range| Duration::from_millis(self.random.random_range(range)));
        let lossy = Weather { loss: self.random.random_range(0.05..0.4), repeat: 0.1, delay_max };
        Some(Fault { kind, hosts, after, lasts, weather: if kind == Loss { lossy } else { Weather::CUT } })
    }
}

mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_schedule_follows_from_its_seed_and_opens_with_every_kind() {
        assert_ne!(schedule(1, 100), schedule(2, 100));
        for seed in 0..50 {
            let (short, long) = (schedule(seed, FIRST_DECK), schedule(seed, 500));
            assert_eq!(short, long[..short.len()]);
            let kinds = BTreeSet::from_iter(short.iter().flat_map(Round::kinds));
            assert_eq!(kinds, TROUBLES.into_iter().chain(CHANGES).collect());
        }
    }
}
