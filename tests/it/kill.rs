//! Exactly once through SIGKILL: two chained pipelines under load, killed again and again in mid-flight, with routes,
//! limits, caches, redrives and model swaps at work.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::history::{Fate, Input, Kind, Load, Outcome, Record, check_log, check_outcomes, place};
use crate::support::{Connection, Node, PATIENCE, Stored, eventually, models};

const KILLS: usize = 20;
const SEED: u64 = 0x00fa_700d;
/// The load keeps this many records waiting for the generating model, however fast the machine is.
const BACKLOG: usize = 12;
/// Sent just before each kill, so that some are written and not yet acknowledged.
const BURST: usize = 20;
/// From this kill on, the second pipeline can answer what it made dead letters of.
const MENDED_FROM: usize = 10;
/// The model is swapped at either end, with no edit, so the runners carry on through it.
const SWAPPED: Range<usize> = 7..12;
const REPLIES: [&str; 2] = ["replies", "apologies"];

/// Sampling until the letter "a" gives replies of varying length, so they finish out of order. A few labels share
/// each prompt, so that both the cache and the model have work throughout.
fn manifest(kill: usize) -> String {
    format!(
        r#"
        topics.reviews.partitions = 4
        models.sentiment.source = "{sentiment}"
        models.chat = {{ source = "{chat}", precision = "{precision}" }}

        [pipelines.mood]
        input = "reviews"
        output = "labels"
        model = "sentiment"
        prompt = "{{{{ value.text }}}}"
        cache = {{ ttl = "1h" }}

        [pipelines.reply]
        input = "labels"
        output = "replies"
        routes = [{{ when = "value.label == 'NEGATIVE'", output = "apologies" }}]
        tenant = "key"
        limits = {{ default = {{ weight = 2 }}, customer-0 = {{ requests_per_minute = 240 }} }}
        model = "chat"
        system = "Reply briefly."
        prompt = "{{{{ value.input.shop {fallback} }}}}: {{{{ value.label | lower }}}} {{{{ value.source.offset // 2 }}}}"
        max_tokens = 6
        temperature = 1.0
        seed = 7
        stop = ["a"]
        cache = {{ ttl = "1h" }}
        "#,
        sentiment = models::SENTIMENT,
        chat = models::CHAT,
        precision = if SWAPPED.contains(&kill) { "bf16" } else { "f32" },
        fallback = if kill >= MENDED_FROM { "| default('Online')" } else { "" },
    )
}

#[test]
fn every_record_has_exactly_one_outcome_through_twenty_kills() {
    let mut node = Node::start();
    let mut random = StdRng::seed_from_u64(SEED);
    node.apply(&manifest(0)).success();
    let mut load = Load::start(&node.kafka(), "reviews", &[], "customer", StdRng::from_rng(&mut random));

    let mut failed_again = 0;
    for kill in 0..KILLS {
        if kill > 0 && manifest(kill) != manifest(kill - 1) {
            node.apply(&manifest(kill)).success();
        }
        if kill >= MENDED_FROM {
            node.redrive("reply");
        }
        await_fresh_outcomes(&mut node.connect(), &mut load, random.random_range(1..=4), kill >= MENDED_FROM);
        failed_again += node.redrive("mood");
        load.send(BURST);
        load.await_in_flight(random.random_range(BURST / 2..BURST));
        node.kill();
        node.restart();
    }
    let (kinds, acknowledged) = load.finish();
    let kind_of = |record: &Stored| kinds[record.header("serial").parse::<usize>().unwrap()];

    // In this order, because the second pipeline's input is complete only once the first has drained.
    let drops = ["mood", "reply"].map(|name| {
        node.drained(name);
        node.redriven(name)["dropped"].as_u64().unwrap() as usize
    });
    let mut connection = node.connect();
    let (reviews, labels) = (connection.records("reviews"), connection.records("labels"));
    assert_eq!(check_log(&[acknowledged], &Vec::from_iter(reviews.iter().map(Record::of))), []);

    // Each redrive of the first pipeline has written each of its dead letters once more.
    let letters = connection.records("mood.dlq");
    let mut sources = BTreeSet::new();
    let mut outcomes = Vec::from_iter(letters.iter().map(Outcome::dead_letter).filter(|it| sources.insert(it.source)));
    assert_eq!(letters.len(), outcomes.len() + failed_again);
    outcomes.extend(labels.iter().map(Outcome::result));
    let inputs = Vec::from_iter(reviews.iter().map(|it| input(it, kind_of(it).fates()[0].unwrap())));
    assert_eq!((check_outcomes(&inputs, &outcomes, drops[0]), drops[1]), (vec![], 0));
    check_replies(&mut connection, &labels, |label| kind_of(label) == Kind::Anonymous);
    check_cache(&labels);
    check_cache(&REPLIES.map(|topic| connection.records(topic)).concat());
}

/// Some of the `results` are from the cache, and each of those has what the model answers to its request.
fn check_cache(results: &[Stored]) {
    let (mut answers, mut hits) = (BTreeMap::new(), 0);
    for result in results.iter().map(Stored::json) {
        let answer = ["text", "finish_reason", "label", "usage"].map(|field| result[field].clone());
        let request = format!("{} {}", result["version"], result["request"]);
        assert_eq!(*answers.entry(request).or_insert_with(|| answer.clone()), answer, "{result}");
        hits += usize::from(result["cached"] == true);
    }
    assert!(hits > 0, "none of {} results is from the cache", results.len());
}

/// Each label has one reply, where its route leads. Some that lack the shop had one dead letter first.
fn check_replies(connection: &mut Connection, labels: &[Stored], is_anonymous: impl Fn(&Stored) -> bool) {
    let letters = Vec::from_iter(connection.records("reply.dlq").iter().map(Outcome::dead_letter));
    let redriven = BTreeSet::from_iter(letters.iter().map(|letter| letter.source));
    let failed = labels.iter().filter(|label| is_anonymous(label) && redriven.contains(&place(label)));
    assert_eq!(check_outcomes(&Vec::from_iter(failed.map(|it| input(it, Fate::DeadLettered))), &letters, 0), []);
    assert!(!redriven.is_empty());

    let mut versions = BTreeSet::new();
    for (topic, label) in REPLIES.into_iter().zip(["POSITIVE", "NEGATIVE"]) {
        let replies = connection.records(topic);
        versions.extend(replies.iter().map(|reply| reply.json()["version"].to_string()));
        // A key keeps its order within the input, and within the redrive.
        for is_redriven in [false, true] {
            let is_wanted = |source| redriven.contains(&source) == is_redriven;
            let routed = labels.iter().filter(|it| it.json()["label"] == label && is_wanted(place(it)));
            let inputs = Vec::from_iter(routed.map(|it| input(it, Fate::Answered)));
            let outcomes = Vec::from_iter(replies.iter().map(Outcome::result).filter(|it| is_wanted(it.source)));
            assert_eq!(check_outcomes(&inputs, &outcomes, 0), [], "in {topic}");
        }
    }
    assert_eq!(versions.len(), 2, "{versions:?}");
}

fn input(record: &Stored, fate: Fate) -> Input {
    Input { place: place(record), key: record.key().to_owned(), fate }
}

/// Keeps up the load until both pipelines have written `fresh` more results and the second still has work waiting.
/// A kill that follows finds results committed that the input's watermark does not cover yet.
fn await_fresh_outcomes(connection: &mut Connection, load: &mut Load, fresh: usize, is_mended: bool) {
    let count = |kafka: &mut Connection| (kafka.count("labels"), kafka.count(REPLIES[0]) + kafka.count(REPLIES[1]));
    let (labels_before, replies_before) = count(connection);
    eventually(PATIENCE, "fresh results from both pipelines, with lag", || {
        let (labels, replies) = count(connection);
        let done = replies + if is_mended { 0 } else { connection.count("reply.dlq") };
        let sent = load.sent(Kind::Complete) + load.sent(Kind::Anonymous);
        if sent < done + BACKLOG || (sent <= labels && labels < labels_before + fresh) {
            load.send(BURST);
        }
        (labels >= labels_before + fresh && replies >= replies_before + fresh && labels > done).then_some(())
    });
}
