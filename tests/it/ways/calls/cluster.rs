//! Calls through a node that has no model, and that outlive the node which works them.

use super::*;
use crate::support::Cluster;
use crate::support::models::roomy;

/// Of an answer that the model would work on for minutes.
const TOKENS: usize = 200_000;

#[test]
fn a_node_without_the_model_forwards_cancels_and_hears_through_a_failover() {
    let (mock, (_folder, tiny)) = (Mock::start(), roomy("tiny", "qwen3", 1_000_000));
    let mut cluster = Cluster::around(Node::start());
    let hosts = [(); 2].map(|()| cluster.join(Node::options().flags(&["--label", "gpu", "--threads", "1"])));
    cluster.settle();
    let manifest = [
        model(&mock),
        tiny,
        "pipelines.local = { input = 'in', output = 'out', model = 'tiny', nodes = ['gpu'] }\n".to_owned(),
        pipeline("p", "nodes = ['gpu']\nfilter = \"value.messages[0].content != 'spam'\""),
    ];
    cluster[1].apply(&manifest.concat()).success();
    cluster.settle();
    for caller in cluster.running().map(Caller::of) {
        assert_eq!([caller.ask("p", "hi").text(), caller.ask("shout", "hi").text()], ["HI", "HI"]);
        caller.ask("p", "spam").refuses("dropped", "filter");
    }
    let caller = Caller::of(&cluster[1]);
    eventually(PATIENCE, "a host to say what the model does", || {
        cluster[1].get("/v1/models/tiny").1.contains(r#""task":"generate""#).then_some(())
    });
    assert_eq!(metric(&cluster[1], "model_up{model=\"tiny\"}"), None);

    let on_hosts = |cluster: &Cluster, series| hosts.map(|host| metric(&cluster[host], series).unwrap_or(0));
    let mut endless = chat("tiny", "a");
    (endless["max_tokens"], endless["logit_bias"]) = (TOKENS.into(), json!({"65": 100}));
    let mut leaving = caller.stream(endless).unwrap();
    while leaving.text.is_empty() && leaving.advance().unwrap() {}
    let pages = || on_hosts(&cluster, "kv_cache_pages_used{model=\"tiny\"}");
    eventually(PATIENCE, "pages to be in use", || (pages() != [0, 0]).then_some(()));
    drop(leaving);
    eventually(PATIENCE, "the pages to be free", || (pages() == [0, 0]).then_some(()));
    assert!(on_hosts(&cluster, "generation_tokens_total{model=\"tiny\"}").iter().all(|&tokens| tokens < TOKENS));

    let mut streams =
        ["p", "shout"].map(|target| caller.stream(chat(target, "hold on now")).unwrap().until("HOLD ON "));
    let whole = caller.ask_aside("p", "hold it");
    await_asked(&mock, "hold it", 1);
    let runner = eventually(PATIENCE, "a runner", || {
        on_hosts(&cluster, "pipeline_runners{pipeline=\"p\"}").iter().position(|&runners| runners > 0)
    });
    cluster[hosts[runner]].kill();
    mock.books().releases = true;
    assert_eq!(whole.join().unwrap().text(), "HOLD IT");
    streams.iter_mut().for_each(|stream| assert_eq!(stream.finish().unwrap(), "HOLD ON NOW"));
    assert_eq!(caller.ask("p", "still there").text(), "STILL THERE");
    let consume = || Some(cluster[1].run(&["consume", "p.out", "--exit"])).filter(|it| it.code == Some(0));
    let results = eventually(PATIENCE, "the results to be read", consume).success();
    assert_eq!(results.matches(&format!("{:?}", streams[0].id)).count(), 1, "{results}");
}
