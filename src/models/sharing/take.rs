//! The side of the node that lacks a model: it asks all others at once, and copies from the first that has it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use indicatif::HumanBytes;

use super::Sharing;
use super::copies::Place;
use super::wire::{Chunk, FILES, Offer, Pin, Pull};
use crate::cluster::peers::{Channel, Lane, PeerError};
use crate::cluster::{NodeId, unblock};
use crate::manifest::ModelSource;
use crate::models::edition::{Edition, Found, Origin};
use crate::models::error::{Miss, Misses};
use crate::models::folder::{Inventory, Item};
use crate::models::job::on_thread;
use crate::telemetry::Activity;

/// The log's syncs would wait behind gigabytes of unwritten pages.
const UNSYNCED_BYTES_MAX: u64 = 16 << 20;
/// What a copy must leave free for the log.
const SPARE_BYTES: u64 = 512 << 20;

impl Sharing {
    /// The revisions that other nodes find. For a hub, that is only the first answer, since some may wait long.
    pub(super) async fn pins_of_others(&self, origin: &Origin) -> Result<Vec<(NodeId, String)>, Misses> {
        let ask = async |node| (node, self.pin_on(node, origin).await);
        let mut answers = FuturesUnordered::from_iter(self.others().into_iter().map(ask));
        let (mut pins, mut misses) = (Vec::new(), Misses::default());
        while let Some((node, answer)) = answers.next().await {
            match answer {
                Ok(commit) if matches!(origin.source(), ModelSource::Hub { .. }) => return Ok(vec![(node, commit)]),
                Ok(digest) => pins.push((node, digest)),
                Err(miss) => misses.0.push((node, miss)),
            }
        }
        pins.sort();
        if pins.is_empty() { Err(misses) } else { Ok(pins) }
    }

    /// The caller holds the turn of the edition's lease.
    pub(super) async fn copy(&self, edition: &Edition) -> Result<Found, Misses> {
        let ask = async |node| (node, self.offer_of(node, edition).await);
        let mut offers = FuturesUnordered::from_iter(self.others().into_iter().map(ask));
        let (place, mut misses) = (self.copies.place(edition), Misses::default());
        while let Some((node, offer)) = offers.next().await {
            let copied = async {
                let (channel, inventory) = offer?;
                let size = HumanBytes(inventory.files.iter().map(|item| item.bytes).fold(0, u64::saturating_add));
                let copying = format!("copying {} ({size}) from node {node}", edition.source());
                tracing::info!("{copying}");
                Activity::during(copying, receive(channel, inventory, place.clone())).await
            };
            match copied.await {
                Ok(()) => return Ok(edition.at(place.whole())),
                Err(miss) => misses.0.push((node, miss)),
            }
        }
        Err(misses)
    }

    async fn pin_on(&self, node: NodeId, origin: &Origin) -> Result<String, Miss> {
        self.metadata.peers().call(node, Pin(origin.clone())).await?.map_err(Miss::Declined)
    }

    async fn offer_of(&self, node: NodeId, edition: &Edition) -> Result<(Channel, Inventory), Miss> {
        // This node may have pinned the commit for an `apply` by itself, and then no other has heard of it.
        if let ModelSource::Hub { id, .. } = edition.source()
            && !self.named().contains(&edition.id())
        {
            let commit = ModelSource::Hub { id: id.clone(), revision: Some(edition.revision.clone()) };
            self.pin_on(node, &Origin::new(&commit, edition.origin.layout)).await?;
        }
        let mut channel = self.metadata.peers().open(node, FILES, Lane::Data, edition).await?;
        let inventory = channel.inbound.receive::<Offer>().await?.0.map_err(Miss::Declined)?;
        check(edition, &inventory)?;
        Ok((channel, inventory))
    }
}

pub(super) fn check(edition: &Edition, offered: &Inventory) -> Result<(), Miss> {
    match offered.files.iter().find(|item| !item.has_legal_name()) {
        Some(item) => Err(Miss::IllegalName(item.name.clone())),
        None if edition.admits(offered) => Ok(()),
        None => Err(Miss::Corrupt { resumed: false }),
    }
}

/// Goes on from whatever an earlier attempt has left, with this node or another.
async fn receive(mut channel: Channel, inventory: Inventory, place: Place) -> Result<(), Miss> {
    let (partial, items) = (place.partial(), inventory.files.clone());
    let resumed = tokio::fs::try_exists(&partial).await?;
    let files = unblock(move || open_all(partial, &items)).await?;
    for (index, ((file, from), item)) in files.into_iter().zip(&inventory.files).enumerate() {
        channel.outbound.send(&Pull { file: index, from }, Vec::new()).await?;
        fill(file, item.bytes - from, &mut channel).await?;
    }
    let completed = on_thread(move || Ok(place.complete(&inventory, resumed))).await;
    completed.map_err(io::Error::other)?
}

/// Each file, and how much of it is there.
fn open_all(folder: PathBuf, items: &[Item]) -> io::Result<Vec<(File, u64)>> {
    let files = items.iter().map(|item| open(&folder.join(&item.name), item.bytes)).collect::<io::Result<Vec<_>>>()?;
    let missing = items.iter().zip(&files).map(|(item, (_, there))| item.bytes - there).fold(0, u64::saturating_add);
    let disk = rustix::fs::statvfs(&folder)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) < missing.saturating_add(SPARE_BYTES) {
        let needs = format!("it needs {} free, and {} more for the log", HumanBytes(missing), HumanBytes(SPARE_BYTES));
        return Err(io::Error::new(io::ErrorKind::StorageFull, needs));
    }
    Ok(files)
}

fn open(path: &Path, bytes: u64) -> io::Result<(File, u64)> {
    fs::create_dir_all(path.parent().expect("it was joined to a folder"))?;
    let file = File::options().append(true).create(true).open(path)?;
    let there = file.metadata()?.len().min(bytes);
    file.set_len(there)?;
    Ok((file, there))
}

async fn fill(mut file: File, mut missing: u64, channel: &mut Channel) -> Result<(), Miss> {
    let mut unsynced = 0;
    while missing > 0 {
        let (chunk, bytes) = channel.inbound.receive::<Chunk>().await?;
        chunk.map_err(Miss::Declined)?;
        let too_long = || PeerError::Garbled("a file is longer than offered".to_owned());
        missing = missing.checked_sub(bytes.len() as u64).ok_or_else(too_long)?;
        unsynced += bytes.len() as u64;
        file = unblock(move || file.write_all(&bytes).map(|()| file)).await?;
        if unsynced >= UNSYNCED_BYTES_MAX {
            (file, unsynced) = (unblock(move || file.sync_data().map(|()| file)).await?, 0);
        }
    }
    Ok(unblock(move || file.sync_data()).await?)
}
