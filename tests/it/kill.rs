//! Exactly once through SIGKILL: two chained pipelines under load, killed again and again in mid-flight.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::history::{Input, Kind, Load, Outcome, Record, check_log, check_outcomes, place};
use crate::support::{Connection, Node, PATIENCE, Stored, eventually, models};

const KILLS: usize = 20;
const SEED: u64 = 0x00fa_700d;
/// The load keeps this many records waiting for the generating model, however fast the machine is.
const BACKLOG: usize = 12;
/// Sent just before each kill, so that some are written and not yet acknowledged.
const BURST: usize = 20;

struct Pipeline {
    name: &'static str,
    input: &'static str,
    output: &'static str,
    dead_letters: &'static str,
}

const CHAIN: [Pipeline; 2] = [
    Pipeline { name: "mood", input: "reviews", output: "labels", dead_letters: "mood.dlq" },
    Pipeline { name: "reply", input: "labels", output: "replies", dead_letters: "reply.dlq" },
];

/// Sampling until the letter "a" gives replies of varying length, so they finish out of order.
fn manifest() -> String {
    format!(
        r#"
        topics.reviews.partitions = 4
        models.sentiment.source = "{sentiment}"
        models.chat.source = "{chat}"

        [pipelines.mood]
        input = "reviews"
        output = "labels"
        model = "sentiment"
        prompt = "{{{{ value.text }}}}"

        [pipelines.reply]
        input = "labels"
        output = "replies"
        model = "chat"
        system = "Reply briefly."
        prompt = "{{{{ value.input.shop }}}}: {{{{ value.label | lower }}}}"
        max_tokens = 6
        temperature = 1.0
        stop = ["a"]
        "#,
        sentiment = models::SENTIMENT,
        chat = models::CHAT,
    )
}

#[test]
fn every_record_has_exactly_one_outcome_through_twenty_kills() {
    let mut node = Node::with_manifest(&manifest());
    let mut random = StdRng::seed_from_u64(SEED);
    let mut load = Load::start(&node.kafka(), "reviews", &[], "customer", StdRng::from_rng(&mut random));

    for _ in 0..KILLS {
        await_fresh_outcomes(&mut node.connect(), &mut load, random.random_range(1..=4));
        load.send(BURST);
        load.await_in_flight(random.random_range(BURST / 2..BURST));
        node.kill();
        node.restart();
    }
    let (kinds, acknowledged) = load.finish();

    // In this order, because the second pipeline's input is complete only once the first has drained.
    let drops = CHAIN.map(|pipeline| node.drained(pipeline.name)["dropped"].as_u64().unwrap() as usize);
    let mut connection = node.connect();
    let log = Vec::from_iter(connection.records("reviews").iter().map(Record::of));
    assert_eq!(check_log(&[acknowledged], &log), []);
    for (stage, pipeline) in CHAIN.iter().enumerate() {
        let input = |record: &Stored| {
            let kind = kinds[record.header("serial").parse::<usize>().unwrap()];
            let fate = kind.fates()[stage].unwrap_or_else(|| panic!("{kind:?} got as far as {}", pipeline.name));
            Input { place: place(record), key: record.key().to_owned(), fate }
        };
        let inputs: Vec<Input> = connection.records(pipeline.input).iter().map(input).collect();
        let outcomes = outcomes(&mut connection, pipeline);
        assert_eq!(check_outcomes(&inputs, &outcomes, drops[stage]), [], "in the pipeline {}", pipeline.name);
    }
}

/// Keeps up the load until both pipelines have written `fresh` more results and the second still has work waiting.
/// A kill that follows finds results committed that the input's watermark does not cover yet.
fn await_fresh_outcomes(connection: &mut Connection, load: &mut Load, fresh: usize) {
    let [labels_before, replies_before] = CHAIN.map(|pipeline| connection.count(pipeline.output));
    eventually(PATIENCE, "fresh results from both pipelines, with lag", || {
        let [labels, replies] = CHAIN.map(|pipeline| connection.count(pipeline.output));
        let lagging = labels > replies + connection.count("reply.dlq");
        let unlabelled = (load.sent(Kind::Complete) + load.sent(Kind::Anonymous)).saturating_sub(labels);
        if load.sent(Kind::Complete) < replies + BACKLOG || (unlabelled == 0 && labels < labels_before + fresh) {
            load.send(BURST);
        }
        (labels >= labels_before + fresh && replies >= replies_before + fresh && lagging).then_some(())
    });
}

fn outcomes(connection: &mut Connection, pipeline: &Pipeline) -> Vec<Outcome> {
    let (results, dead_letters) = (connection.records(pipeline.output), connection.records(pipeline.dead_letters));
    results.iter().map(Outcome::result).chain(dead_letters.iter().map(Outcome::dead_letter)).collect()
}
