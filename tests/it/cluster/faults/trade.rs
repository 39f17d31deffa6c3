//! The transactional clients that work all through the run, and the checks of what they have recorded.

use std::collections::BTreeMap;
use std::time::Instant;

use super::disks::Disks;
use super::site::Site;
use crate::history::{Commits, Fate, Input, Outcome, Pass, Plan, Reader, Seen, Told, Transaction};
use crate::history::{Violation, check_outcomes};
use crate::support::python::{Dialogue, script};
use crate::support::{PATIENCE, eventually};

const ORDERS: &str = "orders";
const COPIES: &str = "copies";
const ACCOUNTS: &str = "accounts";
const PIPELINE: &str = "index";
const RESULTS: &str = "indexed";
const DEAD_LETTERS: &str = "index.dlq";
const COMPACTED: [(&str, u32); 1] = [(ACCOUNTS, 0)];
const ALL: [(&str, u32); 5] = [(ORDERS, 0), (ORDERS, 1), (COPIES, 0), (COPIES, 1), (ACCOUNTS, 0)];
/// A run goes on until it has had each of these.
const ENDS: [(Plan, Told); 4] = [
    (Plan::Commit, Told::Committed),
    (Plan::Abort, Told::Aborted),
    (Plan::Fence, Told::Aborted),
    (Plan::Abandon, Told::Aborted),
];

pub fn manifest(model: &str) -> String {
    format!(
        r#"
        [topics.{ORDERS}]
        partitions = 2

        [topics.{COPIES}]
        partitions = 2

        [topics.{RESULTS}]
        partitions = 1

        [topics.{ACCOUNTS}]
        compact = true
        segment_age = "1s"
        dirty_ratio_min = 0.0
        tombstone_retention = "1s"

        [pipelines.{PIPELINE}]
        input = "{ORDERS}"
        output = "{RESULTS}"
        model = "{model}"
        prompt = "{{{{ value.text }}}}"
        "#
    )
}

pub struct Trade {
    writers: Dialogue<Vec<Transaction>>,
    transactions: Vec<Transaction>,
    copiers: Dialogue<Told>,
    /// Makes one pass through everything, as it is written.
    follower: Reader,
    /// Makes a pass through the compacted topic in each round, and those at the end.
    scanner: Reader,
}

/// All that was recorded.
pub struct Books {
    transactions: Vec<Transaction>,
    /// The copiers' commits and aborts.
    copyings: [usize; 2],
    live: Pass,
    scans: Vec<Pass>,
    last: Pass,
    /// As the pipeline counted them.
    drops: usize,
    lag: Option<u64>,
}

impl Trade {
    pub fn start(bootstrap: &str, seed: u64) -> Trade {
        let writers =
            Dialogue::start(script("steady_transactor.py").args([bootstrap, &seed.to_string(), ORDERS, ACCOUNTS]));
        let copiers = Dialogue::start(script("steady_copier.py").args([bootstrap, ORDERS, COPIES]));
        let (mut follower, scanner) = (Reader::start(bootstrap), Reader::start(bootstrap));
        follower.begin(&ALL);
        Trade { writers, transactions: Vec::new(), copiers, follower, scanner }
    }

    pub fn scan_during(&mut self, round: impl FnOnce()) {
        self.scanner.begin(&COMPACTED);
        round();
        self.scanner.end();
        self.collect();
    }

    pub fn commits(&self) -> usize {
        self.transactions.iter().filter(|it| it.told == Told::Committed).count()
    }

    /// Waits for one more commit.
    pub fn await_progress(&mut self, site: &Site) {
        let before = self.commits();
        eventually(PATIENCE, "a transaction to commit", || {
            site.assert_running();
            self.collect();
            (self.commits() > before).then_some(())
        });
    }

    pub fn finish(mut self, site: &Site) -> Books {
        let mut scans = self.scanner.collect();
        scans.push(self.await_variety(site));
        let Trade { writers, mut transactions, copiers, mut follower, mut scanner } = self;
        transactions.extend(writers.finish().into_iter().flatten());
        // A reader that takes longer than a tombstone is kept may miss it, and the last one must not.
        let keeping = format!("topics.{ACCOUNTS}.tombstone_retention = \"1d\"");
        eventually(PATIENCE, "tombstones to be kept", || (site.any().apply(&keeping).code == Some(0)).then_some(()));

        let (drops, lag) = drain(site, &mut scanner);
        let ends = copiers.finish();
        let copyings = [Told::Committed, Told::Aborted].map(|end| ends.iter().filter(|&&it| it == end).count());
        follower.end();
        let last = scanner.read(&ALL);
        Books { transactions, copyings, live: follower.collect().remove(0), scans, last, drops, lag }
    }

    /// Keeps the writers at work until transactions have ended in every way, and values and tombstones have been removed.
    fn await_variety(&mut self, site: &Site) -> Pass {
        eventually(PATIENCE, "every end of a transaction", || {
            self.collect();
            ENDS.iter().all(|&end| self.transactions.iter().any(|it| (it.plan, it.told) == end)).then_some(())
        });
        eventually(PATIENCE, "compaction to remove a value and a tombstone", || {
            site.assert_running();
            self.collect();
            let pass = self.scanner.read(&COMPACTED);
            let removed = Commits::among(&self.transactions, &[]).removed_from(&pass.seen[ACCOUNTS]);
            (!removed.contains(&0)).then_some(pass)
        })
    }

    fn collect(&mut self) {
        self.writers.send(&());
        self.transactions.extend(self.writers.receive());
    }
}

/// Waits for the copiers and the pipeline, and gives its drops and lag. If they never finish, the checks will say so.
fn drain(site: &Site, scanner: &mut Reader) -> (usize, Option<u64>) {
    let begun = Instant::now();
    let mut orders = 0;
    eventually(2 * PATIENCE, "the copiers to finish", || {
        site.assert_running();
        let seen = scanner.read(&ALL).seen;
        orders = seen[ORDERS].len();
        (seen[COPIES].len() >= orders || begun.elapsed() > PATIENCE).then_some(())
    });
    eventually(2 * PATIENCE, "the pipeline to finish", || {
        let status = site.any().status_of("pipelines", PIPELINE);
        let (drops, lag) = (status["dropped"].as_u64().unwrap() as usize, status["lag"].as_u64());
        let results = site.any().status_of("topics", RESULTS)["records"].as_u64();
        (lag == Some(0) && results >= Some(orders as u64) || begun.elapsed() > PATIENCE).then_some((drops, lag))
    })
}

impl Books {
    pub fn check(&self, disks: &Disks) -> Vec<(String, Vec<Violation>)> {
        let commits = self.commits();
        let scans = self.scans.iter().flat_map(|scan| commits.check_isolation(&scan.seen[ACCOUNTS]));
        let mut found = vec![
            ("the fencing".into(), commits.check_fencing()),
            (format!("the live reading of {ACCOUNTS}"), commits.check_isolation(&self.live.seen[ACCOUNTS])),
            (format!("the scans of {ACCOUNTS}"), scans.collect()),
            (format!("the last reading of {ACCOUNTS}"), commits.check_table(&self.last.seen[ACCOUNTS])),
            (format!("the outcomes of {ORDERS}"), self.check_outcomes(disks)),
        ];
        for (name, pass) in [("live", &self.live), ("last", &self.last)] {
            let check = |topic| (format!("the {name} reading of {topic}"), commits.check_whole(&pass.seen[topic]));
            found.extend([ORDERS, COPIES].map(check));
        }
        for (number, records) in disks.replicas(ACCOUNTS).enumerate() {
            let committed = Vec::from_iter(records.iter().map(Seen::of).filter(|seen| commits.include(seen)));
            found.push((format!("replica {number} of {ACCOUNTS}"), commits.check_table(&committed)));
        }
        found
    }

    pub fn assert_complete(&self) {
        assert_eq!(self.lag, Some(0), "the pipeline on {ORDERS} was left with a lag");
        assert!(!self.copyings.contains(&0), "the copiers' commits and aborts were {:?}", self.copyings);
    }

    pub fn summary(&self) -> String {
        let mut ends = BTreeMap::new();
        self.transactions.iter().for_each(|it| *ends.entry((it.plan, it.told)).or_insert(0) += 1);
        let (orders, [commits, aborts]) = (self.last.seen[ORDERS].len(), self.copyings);
        let [values, keys] = self.commits().removed_from(&self.last.seen[ACCOUNTS]);
        let start = |pass: &Pass| pass.seen[ACCOUNTS].first().map(|seen| seen.place);
        let (late, scans) =
            (self.scans.iter().filter(|scan| start(scan) > start(&self.live)).count(), self.scans.len());
        [
            format!("transactions: {ends:?}"),
            format!("copies: {orders} records, in {commits} commits and {aborts} aborts"),
            format!(
                "compaction: {values} values and {keys} keys removed, and the first record in {late} of {scans} scans"
            ),
        ]
        .join("\n")
    }

    fn commits(&self) -> Commits<'_> {
        Commits::among(&self.transactions, &self.last.seen[ORDERS])
    }

    /// An aborted record is no input, so an answer to one counts as invented.
    fn check_outcomes(&self, disks: &Disks) -> Vec<Violation> {
        let input = |seen: &Seen| Input { place: seen.place, key: seen.key.clone(), fate: Fate::Answered };
        let results = disks.records(RESULTS).map(|record| Outcome::result(&record));
        let outcomes = results.chain(disks.records(DEAD_LETTERS).map(|record| Outcome::dead_letter(&record)));
        check_outcomes(&Vec::from_iter(self.last.seen[ORDERS].iter().map(input)), &Vec::from_iter(outcomes), self.drops)
    }
}
