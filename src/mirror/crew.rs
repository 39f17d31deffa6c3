//! One version of one mirror, at work on this node.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::board::Board;
use super::fault::Fault;
use super::link::{self, Far};
use super::{Site, shift};
use crate::cluster::catalog::{Flow, Mirror, PipelineId};
use crate::manifest::Direction;

/// What all topics together have under way in one direction, but for the large records that go singly.
const UNDER_WAY_BYTES_MAX: usize = 64 << 20;

pub struct Crew {
    pub site: Site,
    pub mirror: Mirror,
    pub board: Board,
    /// The flows whose far topics are fit for work. `None` while the link is down.
    pub survey: watch::Sender<Option<HashMap<PipelineId, Arc<Far>>>>,
    pub stopping: CancellationToken,
    /// One for each direction.
    rooms: [Arc<Semaphore>; 2],
    tasks: TaskTracker,
}

impl Crew {
    pub fn start(site: Site, mirror: Mirror, former: Option<&Crew>) -> Arc<Crew> {
        let crew = Arc::new(Crew {
            site,
            board: Board::new(mirror.name.clone(), former.map(|crew| &crew.board)),
            mirror,
            survey: watch::Sender::new(None),
            stopping: CancellationToken::new(),
            rooms: std::array::from_fn(|_| Arc::new(Semaphore::new(UNDER_WAY_BYTES_MAX))),
            tasks: TaskTracker::new(),
        });
        crew.tasks.spawn(crew.stopping.clone().run_until_cancelled_owned(link::keep_up(crew.clone())));
        for flow in &crew.mirror.flows {
            crew.tasks.spawn(shift::work_shifts(crew.clone(), flow.clone()));
        }
        crew.tasks.close();
        crew
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.wait().await;
    }

    pub fn far(&self, flow: &Flow) -> Option<Arc<Far>> {
        self.survey.borrow().as_ref()?.get(&flow.id).cloned()
    }

    /// Asked between reading records and copying them, so that an edit holds for all that is produced after it.
    pub fn check_current(&self) -> Result<(), Fault> {
        let is_current = self.site.metadata.catalog().mirrors.get(&self.mirror.name) == Some(&self.mirror);
        if is_current { Ok(()) } else { Err(Fault::Outdated) }
    }

    /// A partition that has no progress may have forgotten it, because the mirror is gone. So this follows that finding.
    pub async fn confirm_current(&self) -> Result<(), Fault> {
        self.site.metadata.sync().await?;
        self.check_current()
    }

    pub async fn reserve(&self, direction: Direction, bytes: usize) -> OwnedSemaphorePermit {
        self.rooms[direction as usize].clone().acquire_many_owned(bytes as u32).await.expect("it is never closed")
    }

    /// As the Kafka port gives it.
    pub fn own_cluster(&self) -> String {
        self.site.metadata.cluster_id().simple().to_string()
    }
}
