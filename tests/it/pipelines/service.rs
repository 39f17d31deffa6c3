//! Priority, deadlines, and tenants' shares and limits.

use serde_json::json;

use super::{CHAT, sources};
use crate::support::models::tiny;
use crate::support::{Cluster, Message, Node, PATIENCE, RealClient, Stored, eventually};

const PRIORITY: &str = "fatwood.priority";
/// The model counts on for minutes.
const ENDLESS: &str = r#"{"prompt": "1, 2, 3, 4, 5, 6, 7, 8,", "max_tokens": 2000}"#;
const BRIEF: &str = r#"{"prompt": "Hi", "max_tokens": 1}"#;
/// What a pipeline's gate lets through to a model on the CPU.
const TURNS: usize = 320;

fn from(tenant: &str, count: usize, value: &str) -> Vec<Message> {
    vec![Message::new(value).with_header("tenant", tenant); count]
}

fn count(results: &[Stored], tenant: &str) -> usize {
    results.iter().filter(|result| result.header("tenant") == tenant).count()
}

fn metric(node: &Node, series: &str) -> Option<usize> {
    let prefix = format!("fatwood_{series} ");
    node.get("/metrics").1.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok())
}

fn waiting(node: &Node, pipeline: &str) -> Option<usize> {
    metric(node, &format!("pipeline_waiting_records{{pipeline=\"{pipeline}\"}}"))
}

#[track_caller]
fn await_results(kafka: &mut RealClient, tenant: &str, least: usize) -> Vec<Stored> {
    eventually(PATIENCE, &format!("{least} results for {tenant}"), || {
        Some(kafka.records("out")).filter(|results| count(results, tenant) >= least)
    })
}

#[test]
fn urgent_records_pass_a_saturated_model_and_tenants_share_it_by_weight() {
    let manifest = format!(
        "{CHAT}pipelines.bulk = {{ input = 'bulk', output = 'bulk.out', model = 'chat', temperature = 0 }}
        pipelines.live = {{ input = 'live', output = 'live.out', model = 'chat', priority = 10 }}
        [pipelines.shared]
        input = 'in'
        output = 'out'
        model = 'chat'
        priority = -1
        tenant = 'headers.tenant'
        limits.gold.weight = 3"
    );
    let node = Node::options().flags(&["--threads", "1"]).manifest(&manifest).start();
    let mut kafka = node.real_client();
    kafka.produce("in", 0, &from("first", 1, BRIEF));
    kafka.await_records("out", 1);

    kafka.produce("bulk", 0, &from("bulk", TURNS + 50, ENDLESS));
    eventually(3 * PATIENCE, "the model and the gate to be full", || {
        let engine =
            ["running", "waiting"].map(|state| metric(&node, &format!("num_requests_{state}{{model=\"chat\"}}")));
        (engine == [Some(128); 2] && waiting(&node, "bulk") == Some(50)).then_some(())
    });
    kafka.produce("live", 0, &[Message::new(BRIEF)]);
    let offset = kafka.produce("bulk", 0, &[Message::new(BRIEF).with_header(PRIORITY, "1")]);
    kafka.await_records("live.out", 1);
    assert_eq!(sources(&kafka.await_records("bulk.out", 1)), [offset]);
    assert!(metric(&node, r#"num_preemptions_total{model="chat"}"#) > Some(0));

    // They all wait behind the endless ones, so their order depends on no race.
    kafka.produce("in", 0, &[from("noisy", 2000, BRIEF), from("quiet", 200, BRIEF), from("gold", 400, BRIEF)].concat());
    eventually(PATIENCE, "all to be read", || (waiting(&node, "shared") == Some(2600 - TURNS)).then_some(()));
    node.run(&["pipeline", "pause", "bulk"]).success();
    eventually(3 * PATIENCE, "the shared results", || (kafka.count("out") > TURNS + 400).then_some(()));
    let results = kafka.await_records("out", 1 + TURNS + 400);
    let [quiet, gold] = ["quiet", "gold"].map(|tenant| count(&results[..1 + TURNS + 400], tenant));
    assert!((50..=110).contains(&quiet) && (180..=300).contains(&gold), "of 400 turns, {quiet} and {gold}");
}

#[test]
fn limits_delay_only_their_own_tenant_and_drop_nothing() {
    let unlimited = format!(
        "{}[pipelines.judged]
        input = 'in'
        output = 'out'
        model = 'judge'
        format = 'text'
        tenant = 'headers.tenant'\n",
        tiny("judge", "bert-classifier")
    );
    let node = Node::with_manifest(&format!(
        "{unlimited}limits.default.requests_per_minute = 2
        limits.steady.requests_per_minute = 600
        limits.terse = {{ requests_per_minute = 600, tokens_per_minute = 1 }}"
    ));
    let mut kafka = node.real_client();
    let sent = [("a", 50), ("b", 50), ("terse", 50), ("steady", 610)];
    kafka.produce("in", 0, &sent.map(|(tenant, count)| from(tenant, count, "good")).concat());
    for (tenant, least) in [("a", 2), ("b", 2), ("terse", 1), ("steady", 610)] {
        await_results(&mut kafka, tenant, least);
    }
    let results = kafka.records("out");
    assert!(["a", "b", "terse"].iter().all(|tenant| count(&results, tenant) < 25));
    assert!(waiting(&node, "judged") > Some(75));
    let service = &node.status_of("pipelines", "judged")["service"];
    assert_eq!(
        json!([service["tenant"], service["limits"]["terse"]["tokens_per_minute"]]),
        json!(["headers.tenant", 1])
    );
    let terse = service["queue"]["tenants"].as_array().unwrap().iter().find(|tenant| tenant["name"] == "terse");
    assert_eq!(terse.unwrap()["held_by"]["limit"], "tokens_per_minute");

    node.apply(&unlimited).success();
    node.drained("judged");
    let mut offsets = sources(&kafka.records("out"));
    offsets.sort();
    assert_eq!((offsets, kafka.count("judged.dlq")), (Vec::from_iter(0..760), 0));
}

#[test]
fn records_that_are_not_begun_by_their_deadline_expire() {
    let node = Node::start();
    let mut kafka = node.real_client();
    kafka.produce("in", 0, &from("a", 10, "{}"));
    let pipelines =
        "pipelines.stale = { input = 'in', output = 'stale.out', model = 'judge', format = 'text', deadline = '1ms' }
        pipelines.patient = { input = 'in', output = 'patient.out', model = 'judge', format = 'text', deadline = '1h' }
        pipelines.held = { input = 'later', output = 'out', deadline = '1s', limits.default.requests_per_minute = 1 }";
    node.apply(&(tiny("judge", "bert-classifier") + pipelines)).success();
    kafka.produce("later", 0, &from("a", 10, "{}"));
    for (pipeline, output, expired) in
        [("stale", "stale.out", 10..=10), ("patient", "patient.out", 0..=0), ("held", "out", 8..=10)]
    {
        node.drained(pipeline);
        let dead = kafka.records(&format!("{pipeline}.dlq"));
        assert!(dead.iter().all(|letter| letter.header("fatwood.error.kind") == "expired"));
        assert!(expired.contains(&dead.len()), "{} expired in {pipeline}", dead.len());
        assert_eq!(dead.len() + kafka.count(output), 10);
    }
}

#[test]
fn a_tenant_that_has_spent_its_allowance_on_one_node_waits_on_the_others() {
    let cluster = Cluster::start(3);
    let keys = "tenant = 'headers.tenant', limits.default.requests_per_minute = 60";
    cluster[1]
        .apply(&format!("topics.in.partitions = 3\npipelines.relay = {{ input = 'in', output = 'out', {keys} }}"))
        .success();
    cluster.settle();
    let mut kafka = cluster.real_client();
    // A node that stalls may hear too late, and then another tenant tries.
    let is_shared = (0..5).map(|attempt| format!("tenant {attempt}")).any(|tenant| {
        kafka.produce("in", 0, &from(&tenant, 150, "{}"));
        await_results(&mut kafka, &tenant, 63);
        (1..3).for_each(|partition| _ = kafka.produce("in", partition, &from(&tenant, 30, "{}")));
        eventually(PATIENCE, "the other nodes to hold its records back or to pass them", || {
            let holding = cluster.running().filter(|node| waiting(node, "relay") > Some(0)).count();
            let elsewhere = Vec::from_iter(kafka.records("out").into_iter().filter(|result| result.partition > 0));
            (holding > 1 || count(&elsewhere, &tenant) == 60).then_some(holding > 1)
        })
    });
    assert!(is_shared);

    let name = format!("\u{1b}[2J\n{}", "x".repeat(200));
    (0..3).for_each(|partition| _ = kafka.produce("in", partition, &from(&name, 1000, "{}")));
    for node in cluster.running() {
        eventually(PATIENCE, "the status to count the records on all nodes", || {
            let first = &node.status_of("pipelines", "relay")["service"]["queue"]["tenants"][0];
            let is_held = first["name"] == name && first["held_by"]["limit"] == "requests_per_minute";
            (is_held && first["waiting_for_limit"].as_u64() > Some(2000)).then_some(())
        });
    }
    let row = format!(r#"relay "\u{{1b}}[2J\n{}"… 1 60 requests "#, "x".repeat(35));
    eventually(PATIENCE, "the tenant's row", || {
        let text = cluster[2].run(&["status"]).success();
        assert!(!text.contains('\u{1b}'));
        let mut rows = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        rows.any(|line| line.starts_with(&row) && line.contains(" requests_per_minute, next in ")).then_some(())
    });
}

#[test]
fn partitions_that_a_limit_holds_back_do_not_keep_the_others_from_being_read() {
    let keys = "tenant = 'headers.tenant', limits.slow.requests_per_minute = 1";
    let node = Node::with_manifest(&format!(
        "topics.in.partitions = 20\npipelines.relay = {{ input = 'in', output = 'out', {keys} }}"
    ));
    let mut kafka = node.real_client();
    // The partitions share room for some 14,000 small records, and each has its own for 100 more.
    kafka.produce("in", 0, &from("slow", 15_000, "0"));
    eventually(PATIENCE, "the memory to fill", || (waiting(&node, "relay") > Some(13_500)).then_some(()));
    (1..9).for_each(|partition| _ = kafka.produce("in", partition, &from("slow", 800, "0")));

    // These too are more than can read at once, and have more records than room.
    for partition in 9..20 {
        let numbers = (0..300).map(|number| Message::new((300 * partition + number).to_string()));
        kafka.produce("in", partition, &Vec::from_iter(numbers.map(|it| it.with_header("tenant", "quick"))));
    }
    eventually(PATIENCE, "the other tenant's results", || (kafka.count("out") > 3300).then_some(()));
    let results = await_results(&mut kafka, "quick", 3300);
    let mut numbers = Vec::from_iter(results.iter().map(|it| it.text().parse::<u32>().unwrap()).filter(|&it| it > 0));
    numbers.sort();
    assert_eq!(numbers, Vec::from_iter(2700..6000));
    assert!(waiting(&node, "relay") < Some(16_384), "the pipeline has read more than its memory holds");
}
