//! The side of the node that has a model, or can reach its source.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Sharing;
use super::wire::{Chunk, FILES, Offer, Pin, Pull};
use crate::cluster::peers::{Channel, Outbound, PeerError};
use crate::cluster::unblock;
use crate::manifest::ModelSource;
use crate::models::ModelError;
use crate::models::edition::{Edition, Origin};
use crate::models::folder::Inventory;
use crate::models::job::on_thread;

/// Replication shares the connection, and waits behind no more than this.
const CHUNK_BYTES: u64 = 256 << 10;
/// A pin has to be remembered only until its `apply` is over.
const PINS_MAX: usize = 1024;

impl Sharing {
    pub(super) fn serve(self: &Arc<Self>) {
        let (peers, sharing) = (self.metadata.peers(), self.clone());
        peers.answer(move |_, Pin(origin)| {
            let sharing = sharing.clone();
            async move { sharing.pin_here(&origin).await.map_err(|error| error.to_string()) }
        });
        let sharing = self.clone();
        peers.accept(FILES, move |_, channel| sharing.clone().give(channel));
    }

    pub(super) async fn pin_here(&self, origin: &Origin) -> Result<String, ModelError> {
        let revision = origin.pin(&self.hub).await?;
        let (id, mut pins) = (origin.at(&revision).id(), self.pins.lock());
        pins.retain(|pinned| *pinned != id);
        pins.truncate(PINS_MAX - 1);
        pins.push_front(id);
        Ok(revision)
    }

    async fn give(self: Arc<Self>, mut channel: Channel) -> Result<(), PeerError> {
        let (edition, _) = channel.inbound.receive::<Edition>().await?;
        let found = match self.knows(&edition) {
            true => self.find(edition).await.map_err(|error| error.to_string()),
            false => Err("it has not pinned or loaded that model".to_owned()),
        };
        let offer: Offer = found.clone().map(|(_, inventory)| inventory);
        channel.outbound.send(&offer, Vec::new()).await?;
        let Ok((folder, inventory)) = found else { return Ok(()) };
        loop {
            let (Pull { file, from }, _) = channel.inbound.receive().await?;
            let item = inventory.files.get(file).ok_or_else(|| PeerError::Garbled(format!("no file {file}")))?;
            self.send(folder.join(&item.name), from..item.bytes, &mut channel.outbound).await?;
        }
    }

    fn knows(&self, edition: &Edition) -> bool {
        let id = edition.id();
        self.copies.is_leased(edition) || self.pins.lock().contains(&id) || self.named().contains(&id)
    }

    /// Never asks a third node, so no request goes round in a circle.
    async fn find(&self, edition: Edition) -> Result<(PathBuf, Inventory), ModelError> {
        let place = self.copies.place(&edition);
        if let Some(copy) = unblock(move || Some((place.whole(), place.inventory()?))).await {
            return Ok(copy);
        }
        let (folder, hub) = (edition.fetch(&self.hub).await?.folder, self.hub.clone());
        on_thread(move || {
            let layout = edition.origin.layout;
            let inventory = match edition.source() {
                // With the hub's own digests, the other node finds out if this one's cache is damaged.
                ModelSource::Hub { id, .. } => {
                    Inventory::trusting(&folder, layout, &hub.digests(layout, id, &edition.revision))
                }
                _ => Inventory::of(&folder, layout),
            };
            let inventory = inventory.map_err(ModelError::load(edition.source()))?;
            if edition.admits(&inventory) { Ok((folder, inventory)) } else { Err(ModelError::Changed(folder)) }
        })
        .await
    }

    async fn send(&self, path: PathBuf, range: Range<u64>, to: &mut Outbound) -> Result<(), PeerError> {
        for start in range.clone().step_by(CHUNK_BYTES as usize) {
            let (path, mut bytes) = (path.clone(), vec![0; CHUNK_BYTES.min(range.end - start) as usize]);
            self.metadata.groups().pace(bytes.len()).await;
            let read = unblock(move || {
                let read = File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, start));
                read.map(|()| bytes).map_err(|error| format!("cannot read {}: {error}", path.display()))
            });
            match read.await {
                Ok(bytes) => to.send(&Chunk::Ok(()), vec![bytes.into()]).await?,
                Err(reason) => return to.send(&Chunk::Err(reason), Vec::new()).await,
            }
        }
        Ok(())
    }
}
