use fatwood_storage::batch::{BatchBuilder, ProducerStamp};
use futures::FutureExt;
use futures::future::join_all;

use super::*;
use crate::cluster::catalog::PipelineId;
use crate::cluster::{NodeId, Opening, Term};
use crate::manifest::Start;
use crate::partition::fixture::stamped_batch;
use crate::partition::policy::Policy;
use crate::partition::space::{Space, Usage};
use crate::partition::{OffsetSet, Origin, Progress, Source};

const STAMP: ProducerStamp = ProducerStamp { id: 7, epoch: 0, base_sequence: 0 };

/// Starts a runner that reads from and writes to `partition`, and returns the origin of an outcome for offset 0.
async fn start_pipeline(partition: &Partition) -> Origin {
    let source = Source { pipeline: PipelineId::random(), input: partition.id() };
    let runner = partition.start_runner(source.pipeline, Start::Earliest, vec![partition.id()]).await.unwrap();
    partition.fence(source, runner.epoch).await.unwrap();
    Origin { source, epoch: runner.epoch, offsets: OffsetSet::from_iter([Offset(0)]), watermark: runner.watermark }
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelined_appends_keep_their_order_even_past_the_queues_bound() {
    let node = Fixture::open().await;
    let partition = topic(&node, "questions").await;
    let sent = Vec::from_iter((0..10_000).map(|number| number.to_string()));
    let mut tickets = Vec::new();
    for value in &sent {
        tickets.push(partition.append(batch(&[value])).await);
    }
    let offsets = Vec::from_iter(join_all(tickets).await.into_iter().map(|offset| offset.unwrap().0));
    assert_eq!(offsets, Vec::from_iter(0..10_000));
    assert_eq!(values(&partition).await, sent);
}

#[tokio::test]
async fn reads_stay_within_the_committed_records() {
    let node = Fixture::open().await;
    let partition = topic(&node, "questions").await;
    let mut end = partition.watch_end();
    let mut builder = BatchBuilder::new();
    builder.push(100, None, Some(b"early"), &[]);
    builder.push(200, None, Some(b"late"), &[]);
    let ticket = partition.append(builder.finish()).await;
    assert_eq!(partition.read(Offset(0), 1).await.unwrap(), []);

    end.changed().await.unwrap();
    assert_eq!((*end.borrow(), ticket.await.unwrap()), (Offset(2), Offset(0)));
    assert_eq!(partition.read(Offset(1), 1).await.unwrap()[0].base_offset(), Offset(0));
    assert_eq!(partition.find_time(150).await.unwrap(), Some((Offset(1), 200)));
    assert_eq!(partition.find_time(201).await.unwrap(), None);
    for outside in [Offset(-1), Offset(3)] {
        assert!(matches!(partition.read(outside, 1).await, Err(PartitionError::OffsetOutOfRange { .. })));
    }
}

#[tokio::test]
async fn a_duplicate_is_answered_only_once_its_original_has_committed() {
    let node = Fixture::open().await;
    let partition = topic(&node, "questions").await;
    drop(partition.append(stamped_batch(STAMP, &["once"])).await);
    assert_eq!(partition.append(stamped_batch(STAMP, &["once"])).await.await.unwrap(), Offset(0));
    assert_eq!(values(&partition).await, ["once"]);
}

#[tokio::test]
async fn a_fence_reports_a_settle_whose_caller_gave_up() {
    let node = Fixture::open().await;
    let partition = topic(&node, "answers").await;
    let origin = start_pipeline(&partition).await;
    assert!(partition.settle(origin.clone(), batch(&["answer"])).now_or_never().is_none());
    assert_eq!(partition.fence(origin.source, origin.epoch).await.unwrap().offsets, origin.offsets);
    assert_eq!(values(&partition).await, ["answer"]);
}

#[tokio::test]
async fn retries_are_recognised_after_a_crash_and_after_a_clean_stop() {
    let node = Fixture::open().await;
    let partition = topic(&node, "both").await;
    partition.append(stamped_batch(STAMP, &["question"])).await.await.unwrap();
    let origin = start_pipeline(&partition).await;
    partition.group().checkpoint().await.unwrap();
    partition.settle(origin.clone(), batch(&["answer"])).await.unwrap();
    let pipeline = origin.source.pipeline;
    partition.advance(pipeline, origin.epoch, Offset(2), 1).await.unwrap();

    for node in [after_crash(&node).await, node.restart().await] {
        let partition = node.partition("both", 0);
        assert_eq!(partition.term(), Term(2));
        assert_eq!(partition.append(stamped_batch(STAMP, &["question"])).await.await.unwrap(), Offset(0));
        partition.settle(origin.clone(), batch(&["answer"])).await.unwrap();
        assert_eq!(values(&partition).await, ["question", "answer"]);
        assert_eq!(partition.progress(pipeline), Some(Progress { watermark: Offset(2), dropped: 1 }));
        assert!(partition.start_runner(pipeline, Start::Latest, Vec::new()).await.unwrap().epoch > origin.epoch);
    }
}

#[tokio::test]
async fn retention_passes_neither_the_checkpoint_nor_a_watermark() {
    let one_entry_segments = LogOptions { segment_bytes: 1, ..LogOptions::default() };
    let node = Fixture::open_in(TempDir::new().unwrap(), one_entry_segments).await;
    let settings = TopicSettings { retention_bytes: Some(0), ..TopicSettings::default() };
    let partition = node.create_topic("questions", settings).await.remove(0);
    let Origin { source: Source { pipeline, .. }, epoch, .. } = start_pipeline(&partition).await;
    for value in ["a", "b", "c", "d"] {
        append(&partition, &[value]).await;
    }
    let kept = async || {
        partition.enforce_retention().await.unwrap();
        values(&partition).await
    };
    partition.group().checkpoint().await.unwrap();
    assert_eq!(kept().await, ["a", "b", "c", "d"]);

    partition.advance(pipeline, epoch, Offset(2), 0).await.unwrap();
    assert_eq!(kept().await, ["c", "d"]);
    assert!(matches!(partition.read(Offset(1), 1).await, Err(PartitionError::OffsetOutOfRange { .. })));

    partition.forget(pipeline).await.unwrap();
    assert_eq!(partition.pipelines(), []);
    append(&partition, &["e"]).await;
    assert_eq!(kept().await, ["e"]);
    partition.group().checkpoint().await.unwrap();
    assert_eq!(kept().await, [""; 0]);

    let node = node.restart().await;
    let partition = node.partition("questions", 0);
    assert_eq!(start_pipeline(&partition).await.watermark, Offset(5));
    assert_eq!(append(&partition, &["f"]).await, Offset(5));
}

#[tokio::test]
async fn a_nearly_full_disk_stops_producers_first_and_never_reads_or_progress() {
    let node = Fixture::open().await;
    let id = topic(&node, "questions").await.id();
    let policy = Policy::from(&node.metadata.catalog().topics["questions"]);
    let (folder, space) = (TempDir::new().unwrap(), std::sync::Arc::new(Space::default()));
    let free_mib = |mib: u64| space.update(Usage { free_bytes: mib << 20, total_bytes: 1 << 40 });
    let (folder, options) = (folder.path().into(), LogOptions::default());
    let opening = Opening { id: id.into(), folder, options, founders: [NodeId(1)].into() };
    let partition = Partition::open(id, node.metadata.groups(), opening, policy, space.clone()).await.unwrap();

    free_mib(513);
    let large = "x".repeat(600 << 10);
    append(&partition, &[&large]).await;
    assert!(matches!(partition.append(batch(&[&large])).await.await, Err(PartitionError::DiskFull)));

    free_mib(100);
    let origin = start_pipeline(&partition).await;
    assert!(matches!(partition.settle(origin.clone(), batch(&["answer"])).await, Err(PartitionError::DiskFull)));
    assert_eq!(values(&partition).await, [large]);

    free_mib(200);
    partition.settle(origin, batch(&["answer"])).await.unwrap();
    assert!(partition.append(batch(&["question"])).await.await.unwrap_err().is_retriable());
    free_mib(1000);
    assert_eq!(append(&partition, &["question"]).await, Offset(2));
}
