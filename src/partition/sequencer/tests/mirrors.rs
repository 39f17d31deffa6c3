//! Pulls that overlap, and leaders that crash under them.

use fatwood_storage::Offset;
use fatwood_storage::batch::BatchBuilder;
use proptest::prelude::*;
use uuid::Uuid;

use super::{Model, ROOMY, seeded};
use crate::cluster::catalog::PipelineId;
use crate::partition::Bookmark;

const PULL: PipelineId = PipelineId(Uuid::nil());

fn is_kept(offset: &i64) -> bool {
    offset % 5 > 1
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_log_holds_exactly_what_lies_before_the_bookmark(steps in prop::collection::vec((0..8u8, 0..2usize, 1..4i64), 0..80)) {
        let (mut model, mut believed) = (Model::<()>::new(), [None::<Bookmark>; 2]);
        for (step, puller, count) in steps {
            match step {
                0 => model.change_leader(),
                1 => model.take_checkpoint(),
                2 => _ = model.commit(count as usize),
                3 => believed[puller] = model.committed().bookmarks.get(&PULL).copied(),
                // It writes on without waiting to hear what became of its last entry.
                _ => {
                    let (from, mut batch) = (believed[puller], BatchBuilder::new());
                    let first = from.unwrap_or_default().next;
                    let to = Bookmark { next: first + count, ..Bookmark::default() };
                    (first.0..to.next.0).filter(is_kept).for_each(|offset| batch.push(offset, None, None, &[]));
                    let batch = (!batch.is_empty()).then(|| batch.finish());
                    model.submit(|sequencer| drop(sequencer.append_pulled(PULL, from, to, batch, ROOMY)));
                    believed[puller] = Some(to);
                }
            }
        }
        model.commit(usize::MAX);
        let Offset(next) = model.committed().bookmarks.get(&PULL).copied().unwrap_or_default().next;
        let records = model.log.iter().flat_map(|entry| &entry.records).flat_map(|(_, batch)| batch.records());
        let copied = Vec::from_iter(records.map(|record| record.unwrap().timestamp));
        prop_assert_eq!(copied, Vec::from_iter((0..next).filter(is_kept)));

        model.submit(|sequencer| sequencer.forget(PULL));
        model.commit(1);
        prop_assert!(model.committed().pipelines().is_empty());
    }
}
