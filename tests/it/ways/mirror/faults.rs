//! One node and a cluster of three mirror each other under load, while the link is cut and either side is killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fatwood::kafka::client::{Client, ClientError};
use fatwood_storage::batch::BatchBuilder;
use serde_json::json;

use super::{await_status, far_side, originals, without_repeats};
use crate::support::{Cluster, Node, PATIENCE, eventually};

const PARTITIONS: u32 = 2;
/// Keeps the load within what the other tests can bear.
const BATCH_PERIOD: Duration = Duration::from_millis(25);

/// Produces to `sent` until it is dropped. What the topic then holds is what must be copied.
struct Load {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Load {
    fn start(bootstrap: String) -> Load {
        let is_over = Arc::<AtomicBool>::default();
        let flag = is_over.clone();
        let produce = async move |address: &str, number: &mut u32| {
            let mut client = Client::connect(address).await?;
            while !flag.load(Ordering::Relaxed) {
                *number += 1;
                let mut batch = BatchBuilder::new();
                let now_ms = fatwood::cluster::now_ms();
                (0..5).for_each(|key| batch.push(now_ms, Some(&[key]), Some(number.to_string().as_bytes()), &[]));
                client.produce("sent", *number % PARTITIONS, batch.finish()).await?;
                tokio::time::sleep(BATCH_PERIOD).await;
            }
            Ok::<_, ClientError>(())
        };
        let flag = is_over.clone();
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let mut number = 0;
            for address in bootstrap.split(',').cycle().take_while(|_| !flag.load(Ordering::Relaxed)) {
                drop(runtime.block_on(produce(address, &mut number)));
                thread::sleep(BATCH_PERIOD);
            }
        });
        Load { is_over, thread: Some(thread) }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

/// Each side's `sent` reaches the other twice: as `pushed` by its own mirror, and as `pulled` by the other's.
fn mirror_to(bootstrap: &str) -> String {
    format!(
        "[mirrors.other]\nbootstrap = '{bootstrap}'\npush = ['sent']\npull = ['pulled']\nrename = {{ sent = 'pushed', pulled = 'sent' }}"
    )
}

/// Waits until new copies have come to each partition on both sides.
fn await_traffic(sides: [&Node; 2]) {
    let mut connections = sides.map(Node::connect);
    let mut ends = || {
        let bounds = connections.iter_mut().flat_map(|kafka| ["pushed", "pulled"].map(|topic| kafka.bounds(topic)));
        Vec::from_iter(bounds.flatten().map(|bounds| bounds.end))
    };
    let before = ends();
    eventually(PATIENCE, "copies in every direction", || {
        ends().iter().zip(&before).all(|(now, then)| now > then).then_some(())
    });
}

#[test]
fn nothing_is_lost_when_the_link_is_cut_and_either_side_is_killed() {
    let topics = String::from_iter(
        ["sent", "pushed", "pulled"].map(|name| format!("topics.{name}.partitions = {PARTITIONS}\n")),
    );
    let (mut lone, link) = far_side(&topics);
    link.mend();
    let mut cluster = Cluster::start(3);
    cluster.any().apply(&(topics + &mirror_to(&link.address()))).success();
    lone.apply(&mirror_to(&cluster.bootstrap())).success();
    let loads = [lone.kafka(), cluster.bootstrap()].map(Load::start);
    await_traffic([&lone, cluster.any()]);

    link.cut_after_losing(3);
    link.mend();
    await_traffic([&lone, cluster.any()]);

    for topic in ["sent", "pulled"] {
        cluster.settle();
        let leader = cluster.leader(topic, 0);
        cluster[leader].kill();
        await_traffic([&lone, cluster.any()]);
        cluster[leader].restart();
    }

    lone.kill();
    lone.restart();
    await_traffic([&lone, cluster.any()]);

    drop(loads);
    cluster.settle();
    for (from, to) in [(&lone, cluster.any()), (cluster.any(), &lone)] {
        let (sent, mut kafka) = (from.connect().records("sent"), to.connect());
        await_status(from, "other", json!({"/state": "running", "/topics/0/lag": 0, "/dead_letters": 0}));
        assert!(originals(&without_repeats(&kafka.records("pushed"))) == sent, "a push has lost or reordered records");
        assert!(originals(&kafka.await_records("pulled", sent.len())) == sent, "a pull is not an exact copy");
        await_status(to, "other", json!({"/topics/1/lag": 0, "/topics/1/lost": 0}));
        assert_eq!(kafka.count("pulled"), sent.len());
    }
}
