//! Real clients and a real model through seeded kills, pauses, partitions, packet loss and changes of members.
//!
//! `FATWOOD_FAULTS` sets how many faults strike, and `FATWOOD_SEED` which. See `docs/testing.md`.

mod clients;
mod disks;
mod ending;
mod relay;
mod schedule;
mod site;
mod trade;

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use bytesize::ByteSize;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;

use self::clients::{Group, Producers};
use self::ending::Ending;
use self::schedule::{FIRST_DECK, FOUNDERS, Round, schedule};
use self::site::Site;
use self::trade::Trade;
use crate::support::{Node, PATIENCE, eventually, models};

const SEED: u64 = 1;
const PIPELINE: &str = "embed";
const INPUT: &str = "reviews";
const RESULTS: &str = "vectors";
const DEAD_LETTERS: &str = "embed.dlq";
const TOPICS: [&str; 3] = [INPUT, RESULTS, DEAD_LETTERS];

fn manifest() -> String {
    format!(
        r#"
        topics.{INPUT}.partitions = 3
        models.small.source = "{model}"

        [pipelines.{PIPELINE}]
        input = "{INPUT}"
        output = "{RESULTS}"
        model = "small"
        prompt = "{{{{ value.text }}}}"
        {trade}
        "#,
        model = models::EMBEDDER,
        trade = trade::manifest("small"),
    )
}

#[test]
fn no_promise_is_broken_through_every_kind_of_fault() {
    let run = Run::from_env();
    let (rounds, begun) = (schedule(run.seed, run.faults), Instant::now());
    let mut random = StdRng::seed_from_u64(run.seed);
    let mut site = Site::start(&mut random);
    eventually(PATIENCE, "the manifest to apply", || (site.any().apply(&manifest()).code == Some(0)).then_some(()));
    site.settle();
    let producers = Producers::start(&site.bootstrap(), &mut random);
    let mut trade = Trade::start(&site.bootstrap(), run.seed);
    let group = Mutex::new(Group::start(&site.bootstrap()));
    trade.await_progress(&site);

    let mut struck = 0;
    for round in &rounds {
        struck += round.kinds().count();
        eprintln!("{} {struck}/{}: {round}", humantime::format_rfc3339_millis(SystemTime::now()), run.faults);
        trade.scan_during(|| site.suffer(round, &|| group.lock().rebalance()));
        producers.await_progress(|| site.assert_running());
        trade.await_progress(&site);
        site.assert_no_panic();
        group.lock().collect();
        eprintln!("    {:.0?}: {}", begun.elapsed(), progress(&site, &producers, &group.lock(), &trade));
    }

    let ending = Ending::reach(&mut site, producers, group.into_inner(), trade);
    let findings = ending.findings();
    eprintln!("seed {}, {struck} faults, {:.0?}\n{}", run.seed, begun.elapsed(), summary(&rounds, &ending));
    assert!(findings.is_empty(), "promises were broken:\n{}", findings.join("\n"));
    ending.books.assert_complete();
    assert!(ending.disks.replica_counts().all(|count| count >= site.members().count().min(FOUNDERS)));
    if run.faults >= FIRST_DECK {
        assert!(ending.disks.leader_changes().all(|changes| changes > 0), "a group kept one leader throughout");
    }
    eprintln!("nothing was found");
}

/// If the test fails, it says how to run it again.
struct Run {
    seed: u64,
    faults: usize,
}

impl Run {
    fn from_env() -> Run {
        let number = |name| Some(std::env::var(name).ok()?.parse::<u64>().unwrap_or_else(|it| panic!("{name}: {it}")));
        let faults = number("FATWOOD_FAULTS").map_or(FIRST_DECK, |faults| faults as usize);
        Run { seed: number("FATWOOD_SEED").unwrap_or(SEED), faults }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let variables = format!("FATWOOD_SEED={} FATWOOD_FAULTS={}", self.seed, self.faults);
            eprintln!("to repeat this schedule: {variables} tests/run --test it every_kind_of_fault -- --nocapture");
        }
    }
}

fn progress(site: &Site, producers: &Producers, group: &Group, trade: &Trade) -> String {
    let (acknowledged, read, commits) = (producers.acknowledged(), group.reach(INPUT), trade.commits());
    let outcomes = group.reach(RESULTS) + group.reach(DEAD_LETTERS);
    let peak = ByteSize(site.members().map(Node::peak_rss_bytes).max().unwrap());
    format!(
        "{acknowledged} acknowledged, {read} read, {outcomes} outcomes, {commits} commits, the largest node at {peak}"
    )
}

fn summary(rounds: &[Round], ending: &Ending) -> String {
    let mut kinds = BTreeMap::new();
    rounds.iter().flat_map(Round::kinds).for_each(|kind| *kinds.entry(kind).or_insert(0) += 1);
    let [inputs, results, dead_letters] = TOPICS.map(|topic| ending.records(topic).count());
    let Ending { group, drops, disks, .. } = ending;
    let (polls, commits) = (group.total(|member| member.polls), group.total(|member| member.commits));
    let assignments = group.total(|member| member.assignments);
    let (changes, replicas) = (disks.leader_changes().sum::<usize>(), disks.replica_counts().sum::<usize>());
    [
        format!("faults: {kinds:?}"),
        format!("records: {inputs}, with {results} results, {dead_letters} dead letters and {drops} drops"),
        format!("group: {polls} records polled, {commits} offsets committed, {assignments} partitions assigned"),
        ending.books.summary(),
        format!("logs: {changes} leader changes, {replicas} replicas compared"),
    ]
    .join("\n")
}
