//! The cache through restarts, damage, new weights and failover.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use super::{HOURLY, answer, ask, complete, is_cached, pipeline};
use crate::pipelines::sources;
use crate::pipelines::swaps::write_weights;
use crate::protocol::connection::metric;
use crate::support::models::tiny;
use crate::support::{Cluster, Node, PATIENCE, Stored, eventually};

fn has_cache_threads(node: &Node) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", node.pid())).unwrap().flatten();
    let mut names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
    names.any(|name| name.starts_with("fatwood-cache") || name.starts_with("sled"))
}

#[test]
fn answers_last_through_a_restart_and_damage_costs_only_misses() {
    let manifest = |keys: &str| [tiny("writer", "llama"), pipeline("p", "writer", keys)].concat();
    let mut node = Node::start();
    let (folder, mut kafka) = (node.data_folder().join("cache"), node.real_client());
    let prompts = ["the bike", "a flat tire", "has a"].map(complete);
    node.apply(&manifest("retries = 1")).success();
    let expected = ask(&mut kafka, "p", &prompts);
    assert!(!folder.exists() && !has_cache_threads(&node));
    let mut count_hits = || {
        let results = ask(&mut kafka, "p", &prompts);
        assert!(results.iter().map(answer).eq(expected.iter().map(answer)), "{results:?}");
        results.into_iter().filter(is_cached).count()
    };

    node.apply(&manifest(HOURLY)).success();
    assert_eq!([count_hits(), count_hits()], [0, 3]);
    eventually(PATIENCE, "the cache to be measured", || {
        (metric(&node, "fatwood_cache_entries") == Some(3) && metric(&node, "fatwood_cache_bytes") > Some(0))
            .then_some(())
    });
    assert!(has_cache_threads(&node));
    node.restart();
    assert_eq!(count_hits(), 3);

    node.stop();
    let volumes = fs::read_dir(&folder).unwrap().map(|volume| volume.unwrap().path());
    let files = volumes.flat_map(|volume| fs::read_dir(volume).unwrap()).map(|file| file.unwrap().path());
    files.filter(|file| file.is_file()).for_each(|file| fs::write(file, "not what sled wrote".repeat(50)).unwrap());
    node.run(&["verify", "--data", "data"]).success();
    node.restart();
    assert_eq!([count_hits(), count_hits()], [0, 3]);
    assert_eq!(metric(&node, "fatwood_cache_resets_total"), Some(1));

    node.run(&["backup", "copy"]).success();
    node.run(&["restore", "copy", "--data", "restored"]).success();
    assert!(!node.folder().join("restored/cache").exists());
    node.run(&["delete", "pipeline", "p"]).success();
    eventually(PATIENCE, "the folder to go", || (!folder.exists()).then_some(()));
}

#[test]
fn new_weights_under_the_same_name_get_none_of_the_old_answers() {
    let manifest = format!("models.writer.source = './weights'\n{}", pipeline("p", "writer", HOURLY));
    let node = Node::start();
    let (mut kafka, prompt) = (node.real_client(), complete(&"the bike has a flat tire ".repeat(3)));
    write_weights(&node, |_| {});
    node.apply(&manifest).success();
    kafka.produce("p", 0, &vec![prompt.clone(); 200]);
    kafka.await_records("p.out", 2);
    write_weights(&node, |numbers| numbers.truncate(100));
    assert_eq!(node.apply(&manifest).code, Some(1));

    kafka.produce("p", 0, &vec![prompt.clone(); 600]);
    write_weights(&node, |numbers| numbers.iter_mut().skip(3).step_by(12).for_each(|sign| *sign ^= 0x80));
    node.apply(&manifest).success();
    kafka.produce("p", 0, &vec![prompt; 10]);
    let results = kafka.await_records("p.out", 810);
    assert!(BTreeSet::from_iter(sources(&results)).into_iter().eq(0..810));

    let mut texts = BTreeMap::<_, BTreeSet<_>>::new();
    for result in results.iter().map(Stored::json) {
        texts
            .entry(result["version"].to_string())
            .or_default()
            .insert((result["text"].to_string(), is_cached(&result)));
    }
    // Each version has one text, which it made and then reused.
    let all = BTreeSet::from_iter(texts.values().flatten().map(|(text, _)| text));
    assert!(texts.len() == 2 && all.len() == 2 && texts.values().all(|each| each.len() == 2), "{texts:?}");
}

#[test]
fn each_node_has_a_cache_and_a_failover_changes_no_answer() {
    let mut cluster = Cluster::start(3);
    let manifest = ["topics.p.partitions = 3\n", &tiny("writer", "llama"), &pipeline("p", "writer", HOURLY)].concat();
    cluster.any().apply(&manifest).success();
    let (mut kafka, prompts) = (cluster.real_client(), vec![complete("the bike has"); 5]);
    (0..3).for_each(|partition| _ = kafka.produce("p", partition, &prompts));
    kafka.await_records("p.out", 15);
    cluster.settle();
    cluster[2].kill();
    (0..3).for_each(|partition| _ = kafka.produce("p", partition, &prompts));

    let results = Vec::from_iter(kafka.await_records("p.out", 30).iter().map(Stored::json));
    assert_eq!(BTreeSet::from_iter(results.iter().map(|result| result["source"].to_string())).len(), results.len());
    assert!(results.iter().all(|result| answer(result) == answer(&results[0])), "{results:?}");
    // One miss on each node, and some more if a runner moves while its first record is under way.
    assert!(results.iter().filter(|result| is_cached(result)).count() >= 15, "{results:?}");
}
