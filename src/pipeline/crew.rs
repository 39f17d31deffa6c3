//! One pipeline on a node that can run it: a post for each partition of its input, and of its redrive.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::feed::Feed;
use super::post::{Duty, Post};
use super::stage::Stage;
use crate::cluster::catalog::{Catalog, Redrive};
use crate::telemetry::Health;

pub struct Crew {
    pub stage: Arc<Stage>,
    input: Posts,
    redrive: Option<(Redrive, Posts)>,
}

struct Posts {
    tasks: JoinSet<Infallible>,
    /// Each with its partition's index.
    duties: Vec<(u32, watch::Receiver<Duty>)>,
}

impl Crew {
    pub fn start(stage: Stage) -> Crew {
        let stage = Arc::new(stage);
        let feeds = Feed::of_input(stage.pipeline.id, &stage.input).map(|feed| feed.bounded(&stage.pipeline));
        let input = Posts::start(&stage, feeds);
        Crew { stage, input, redrive: None }
    }

    /// A redrive that has taken on more gets new posts.
    pub fn follow_redrive(&mut self, catalog: &Catalog) {
        let due = catalog.redrive(self.stage.pipeline.id);
        if self.redrive.as_ref().map(|(redrive, _)| redrive) != due {
            self.redrive = due.map(|due| (due.clone(), Posts::start(&self.stage, Feed::of_redrive(due, catalog))));
        }
    }

    /// That of the partition that is worst off, of those that no other node works.
    pub fn health(&self) -> Health {
        let redrive = self.redrive.iter().flat_map(|(_, posts)| posts.healths("dead-letter partition"));
        let healths = self.input.healths("partition").chain(redrive.filter(|health| *health != Health::Starting));
        let healths = healths.chain(self.stage.enricher.hindrance().map(|reason| Health::Waiting { reason }));
        healths.chain(self.stage.outage().map(|error| Health::Failed { error })).max().unwrap_or(Health::Running)
    }

    /// Of its input.
    pub fn running(&self) -> impl Iterator<Item = u32> {
        self.input.duties.iter().filter(|(_, duty)| *duty.borrow() == Duty::Running).map(|&(index, _)| index)
    }

    /// Resolves once every runner of its input that belongs here has started or failed to.
    pub fn started(&self) -> impl Future<Output = ()> + use<> {
        let duties = self.input.duties.clone();
        async move {
            for (_, mut duty) in duties {
                // An error means that the crew was stopped meanwhile.
                let _ = duty.wait_for(|duty| *duty != Duty::Starting).await;
            }
        }
    }

    /// Work under way is abandoned. Whatever starts next does it again.
    pub async fn stop(mut self) {
        self.input.tasks.shutdown().await;
        if let Some((_, mut posts)) = self.redrive {
            posts.tasks.shutdown().await;
        }
    }
}

impl Posts {
    fn start(stage: &Arc<Stage>, feeds: impl Iterator<Item = Feed>) -> Posts {
        let mut posts = Posts { tasks: JoinSet::new(), duties: Vec::new() };
        for feed in feeds {
            let (duty, watched) = watch::channel(Duty::Starting);
            posts.duties.push((feed.source.input.index, watched));
            posts.tasks.spawn(Post { stage: stage.clone(), feed, duty }.keep());
        }
        posts
    }

    fn healths(&self, partition: &'static str) -> impl Iterator<Item = Health> {
        self.duties.iter().map(move |(index, duty)| match &*duty.borrow() {
            Duty::Running | Duty::Relieved => Health::Running,
            Duty::Starting => Health::Starting,
            Duty::Waiting(reason) => Health::Waiting { reason: format!("{partition} {index} {reason}") },
            Duty::Failed(cause) => Health::Failed { error: format!("{partition} {index}: {cause}") },
        })
    }
}
