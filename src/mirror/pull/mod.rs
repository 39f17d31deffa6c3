//! Pulling, exactly once: records are committed in one entry with the bookmark that follows them, and only on top of
//! the bookmark that they were read from. One haul is fetched while the last is stored.

mod packing;
mod resume;
mod source;

use std::sync::Arc;

use futures::future::try_join_all;

use self::packing::{Packer, Packing};
use self::resume::{Upset, resume};
use self::source::{Haul, Source};
use super::fault::Fault;
use super::shift::Shift;
use crate::cluster::unblock;
use crate::partition::Bookmark;

pub async fn work(shift: &Shift<'_>) -> Result<(), Fault> {
    let packer = Arc::new(Packer::new(shift)?);
    let mut source = Source::open(shift).await?;
    let mut bookmarks = begin(shift, &source).await?;
    source.seek(bookmarks.iter().map(|bookmark| bookmark.next).collect()).await?;
    let mut haul = source.fetch().await?;
    loop {
        let (stored, fetched) = tokio::join!(store(shift, &packer, &mut bookmarks, haul), source.fetch());
        haul = stored.and(fetched)?;
    }
}

/// Holds each partition's bookmark against what its source has now, and commits where it resumes.
async fn begin(shift: &Shift<'_>, source: &Source<'_>) -> Result<Vec<Bookmark>, Fault> {
    let Shift { crew, flow, led, .. } = shift;
    // The last shift may have left entries that have yet to commit.
    try_join_all(Vec::from_iter(led.iter().map(|(partition, _)| partition.flush()))).await?;
    let stored = Vec::from_iter(led.iter().map(|(partition, _)| partition.bookmark(flow.id)));
    if stored.contains(&None) {
        crew.confirm_current().await?;
    }
    let all_bounds = source.bounds(&stored).await?;
    let mut moves = Vec::new();
    for (((partition, _), from), bounds) in led.iter().zip(stored).zip(all_bounds) {
        moves.push(async move {
            let index = partition.id().index;
            let (to, upset) = resume(from, crew.mirror.start_of(flow, index), &bounds);
            if from != Some(to) {
                partition.append_pulled(flow.id, from, to, None).await.await?;
            }
            let tell =
                |what: &str| crew.board.tell_reset(flow, index, &format!("{what}; the pull resumes at {}", to.next));
            match upset {
                Some(Upset::Lost(offsets)) => crew.board.tell_loss(flow, index, offsets),
                Some(Upset::Remade) => tell("the source is a new topic of the same name"),
                Some(Upset::Truncated) => tell("the source no longer has records that were pulled from it"),
                None => {}
            }
            Ok::<_, Fault>(to)
        });
    }
    try_join_all(moves).await
}

async fn store(shift: &Shift<'_>, packer: &Arc<Packer>, bookmarks: &mut [Bookmark], haul: Haul) -> Result<(), Fault> {
    let Haul { stretches, room: _room } = haul;
    if stretches.is_empty() {
        return Ok(());
    }
    shift.crew.check_current()?;
    let (schemas, mut tickets) = (shift.schemas().await?, Vec::new());
    for stretch in stretches {
        let (packer, schemas, place) = (packer.clone(), schemas.clone(), stretch.place);
        let (partition, from) = (&shift.led[place].0, bookmarks[place]);
        let index = partition.id().index;
        let Packing { entries, letters } = unblock(move || packer.pack(index, from, stretch, &schemas)).await;
        shift.post(letters).await?;
        for (to, batch) in entries {
            let from = std::mem::replace(&mut bookmarks[place], to);
            tickets.push(partition.append_pulled(shift.flow.id, Some(from), to, batch).await);
        }
    }
    // In order, since those behind a refused entry are refused only for that reason.
    for ticket in tickets {
        ticket.await?;
    }
    shift.note_well();
    Ok(())
}
