//! The end of a run: letting the clients finish, and putting all that was recorded to the checks.

use std::collections::HashMap;
use std::time::Instant;

use super::clients::{Group, Producers};
use super::disks::Disks;
use super::site::Site;
use super::trade::{Books, Trade};
use super::{DEAD_LETTERS, INPUT, PIPELINE, RESULTS, TOPICS};
use crate::history::{Fate, Input, Outcome, Place, Record, Violation, check_log, check_outcomes, check_polls, place};
use crate::protocol::connection::topic_ids;
use crate::support::{PATIENCE, Stored, eventually};

/// Of each check's findings, a report shows this many.
const SHOWN_MAX: usize = 10;

pub struct Ending {
    /// By producer, in the order of sending.
    acknowledged: Vec<Vec<Record>>,
    fates: HashMap<Place, Fate>,
    pub group: Group,
    pub books: Books,
    /// As the pipeline counted them.
    pub drops: usize,
    pub disks: Disks,
}

impl Ending {
    pub fn reach(site: &mut Site, producers: Producers, mut group: Group, trade: Trade) -> Ending {
        let (kinds, acknowledged) = producers.finish();
        let sent = acknowledged.iter().flatten().zip(kinds.iter().flatten());
        let fates = HashMap::from_iter(sent.map(|(record, kind)| (record.place, kind.fates()[0].unwrap())));
        site.settle();
        let books = trade.finish(site);
        let drops = drain(site, &mut group, &fates);
        site.settle();
        let topics = topic_ids(site.any());
        let disks = Disks::open(&site.halt(), topics);
        site.assert_no_panic();
        Ending { acknowledged, fates, group, books, drops, disks }
    }

    /// One line for each check that has found something.
    pub fn findings(&self) -> Vec<String> {
        let mut found: Vec<(String, Vec<Violation>)> = Vec::new();
        for topic in TOPICS {
            let log = Vec::from_iter(self.records(topic).map(|record| Record::of(&record)));
            if topic == INPUT {
                found.push(("the writes".into(), check_log(&self.acknowledged, &log)));
            }
            let members = Vec::from_iter(self.group.members.iter().map(|member| member.events(topic)));
            found.push((format!("the polls of {topic}"), check_polls(&members, &log)));
        }
        found.push(("the outcomes".into(), self.check_outcomes()));
        found.extend(self.books.check(&self.disks));
        found.extend(self.disks.compare().map(|(id, violations)| (format!("the replicas of {id}"), violations)));

        let line =
            |(what, all): (_, Vec<_>)| format!("{} in {what}: {:?}", all.len(), &all[..all.len().min(SHOWN_MAX)]);
        found.into_iter().filter(|(_, violations)| !violations.is_empty()).map(line).collect()
    }

    pub fn records(&self, topic: &str) -> impl Iterator<Item = Stored> {
        self.disks.records(topic)
    }

    fn check_outcomes(&self) -> Vec<Violation> {
        let input = |record: Stored| {
            Some(Input { place: place(&record), key: record.key().into(), fate: *self.fates.get(&place(&record))? })
        };
        let results = self.records(RESULTS).map(|record| Outcome::result(&record));
        let outcomes = results.chain(self.records(DEAD_LETTERS).map(|record| Outcome::dead_letter(&record)));
        check_outcomes(&Vec::from_iter(self.records(INPUT).filter_map(input)), &Vec::from_iter(outcomes), self.drops)
    }
}

/// Waits for the pipeline and the group to do all that they should, and gives the pipeline's count of drops.
/// If they never do, the checks will say what is missing.
fn drain(site: &Site, group: &mut Group, fates: &HashMap<Place, Fate>) -> usize {
    let count = |fate| fates.values().filter(|each| **each == fate).count();
    let expected = [(INPUT, fates.len()), (RESULTS, count(Fate::Answered)), (DEAD_LETTERS, count(Fate::DeadLettered))];
    let begun = Instant::now();
    eventually(2 * PATIENCE, "the pipeline and the group to finish", || {
        site.assert_running();
        group.collect();
        let is_late = begun.elapsed() > PATIENCE;
        let is_read = expected.iter().all(|&(topic, count)| group.reach(topic) >= count);
        let status = (is_read || is_late).then(|| site.any().status_of("pipelines", PIPELINE))?;
        let drops = status["dropped"].as_u64().unwrap() as usize;
        (status["lag"] == 0 && drops >= count(Fate::Dropped) || is_late).then_some(drops)
    })
}
