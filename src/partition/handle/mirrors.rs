//! A partition as what a mirror pushes from, and pulls into. A mirror works on the leader, so it needs no epochs.

use fatwood_storage::Offset;
use fatwood_storage::batch::Batch;

use super::Partition;
use crate::cluster::catalog::PipelineId;
use crate::manifest::TopicSettings;
use crate::partition::sequencer::Room;
use crate::partition::{Bookmark, PartitionError, Ticket};

impl Partition {
    /// Like [`Partition::advance`]. What the far side has acknowledged is there, whoever sent it.
    pub async fn note_pushed(&self, push: PipelineId, watermark: Offset, dropped: u64) -> Result<(), PartitionError> {
        self.0.writer.decide(move |sequencer| sequencer.note_pushed(push, watermark, dropped)).await
    }

    pub fn bookmark(&self, pull: PipelineId) -> Option<Bookmark> {
        self.0.committed.read().bookmarks.get(&pull).copied()
    }

    /// Moves the bookmark and appends `batch` in one entry, unless the bookmark is no longer `from`.
    ///
    /// The topic's limit on a batch is for producers: a record that the source has taken must have its copy.
    pub async fn append_pulled(
        &self,
        pull: PipelineId,
        from: Option<Bookmark>,
        to: Bookmark,
        batch: Option<Batch>,
    ) -> Ticket<()> {
        let bytes = batch.as_ref().map_or(0, |batch| batch.bytes().len());
        let disk_full = batch.as_ref().is_some_and(|batch| self.room_for(batch).disk_full);
        let room = Room { batch_bytes_max: TopicSettings::BATCH_BYTES_MAX, disk_full };
        self.0.writer.submit(bytes, move |sequencer| sequencer.append_pulled(pull, from, to, batch, room)).await
    }
}
