//! One partition that one pipeline reads, on one node: a runner works it whenever this node is the one to.
//!
//! Views differ for a moment, so two nodes may both start a runner. The later one fences the earlier, and that is all
//! that exactly-once needs. The waits here only keep them from wasting each other's work.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::choice::{Choice, choose};
use super::enrich;
use super::feed::Feed;
use super::runner::{Restart, Runner, RunnerError};
use super::stage::Stage;
use crate::partition::Source;

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(100);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(10);
/// A runner that is fenced so often that its pause has grown to this counts as failing.
const RIVALRY_PAUSE: Duration = Duration::from_secs(3);
/// How long a change in the view must last before a runner stops for it, or a stand-in starts.
const FLICKER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Duty {
    Starting,
    Running,
    /// Another node is the one.
    Relieved,
    /// No node can work it, and why.
    Waiting(&'static str),
    Failed(String),
}

pub struct Post {
    pub stage: Arc<Stage>,
    pub feed: Feed,
    pub duty: watch::Sender<Duty>,
}

impl Post {
    pub async fn keep(self) -> Infallible {
        let mut pause = RETRY_PAUSE_MIN;
        loop {
            self.await_turn().await;
            let began = Instant::now();
            let ended = tokio::select! {
                ended = AssertUnwindSafe(self.run()).catch_unwind() => ended,
                () = self.relieved() => continue,
            };
            if self.stage.closing.is_cancelled() {
                return std::future::pending().await;
            }
            pause = if began.elapsed() > RETRY_PAUSE_MAX { RETRY_PAUSE_MIN } else { RETRY_PAUSE_MAX.min(pause * 2) };
            self.duty.send_replace(self.duty_after(ended.map(|Err(error)| error).ok(), pause));
            // When the partition has been out of this node's hands, the reason for the pause has gone too.
            if timeout(pause, self.until(|choice| !is_here(choice))).await.is_ok() {
                pause = RETRY_PAUSE_MIN;
            }
        }
    }

    async fn run(&self) -> Result<Infallible, RunnerError> {
        let mut feed = self.feed.clone();
        loop {
            let runner = Runner::start(self.stage.clone(), feed.clone()).await?;
            tracing::debug!(pipeline = %self.stage.pipeline.name, partition = feed.source.input.index, "running here");
            self.stage.metrics.count_start();
            self.duty.send_replace(Duty::Running);
            enrich::catch_up(&self.stage).await;
            match runner.run().await? {
                Restart::Quarantine => {}
                Restart::Wider => feed = feed.widened(),
            }
        }
    }

    /// No `error` stands for a panic.
    fn duty_after(&self, error: Option<RunnerError>, pause: Duration) -> Duty {
        let (pipeline, partition) = (&self.stage.pipeline.name, self.feed.source.input.index);
        let cause = match error {
            // A runner whose replica has moved away ends this way too.
            Some(error) if error.is_replacement() && pause < RIVALRY_PAUSE || self.choice() == Choice::Elsewhere => {
                tracing::debug!(%pipeline, partition, "{error}");
                return Duty::Starting;
            }
            Some(error) => error.to_string(),
            None => "the runner crashed; the node's log says where".to_owned(),
        };
        tracing::warn!(%pipeline, partition, "restarting in {pause:?}: {cause}");
        Duty::Failed(cause)
    }

    async fn await_turn(&self) {
        loop {
            let choice = self.choice();
            self.duty.send_if_modified(|duty| {
                let new = match choice {
                    Choice::Here | Choice::HereForNow if matches!(duty, Duty::Failed(_)) => return false,
                    Choice::Here | Choice::HereForNow => Duty::Starting,
                    Choice::Elsewhere => Duty::Relieved,
                    Choice::Nobody => Duty::Waiting("has no replica in sync on a node that can run the model"),
                    Choice::Unled => Duty::Waiting("has no leader"),
                };
                std::mem::replace(duty, new) != *duty
            });
            if choice == Choice::Here {
                return;
            }
            tokio::select! {
                () = self.until(|now| now != choice) => {}
                () = sleep(FLICKER), if choice == Choice::HereForNow => return,
            }
        }
    }

    /// A runner carries on through an election, and for as long as no other node is able.
    async fn relieved(&self) {
        loop {
            self.until(|choice| choice == Choice::Elsewhere).await;
            if timeout(FLICKER, self.until(|choice| choice != Choice::Elsewhere)).await.is_err() {
                return;
            }
        }
    }

    fn choice(&self) -> Choice {
        // A redrive is worked by its pipeline's crews.
        let (source, metadata) =
            (Source { pipeline: self.stage.pipeline.id, ..self.feed.source }, &self.stage.site.metadata);
        choose(source, &metadata.catalog(), &metadata.view().picture())
    }

    async fn until(&self, wanted: impl Fn(Choice) -> bool) {
        let metadata = &self.stage.site.metadata;
        let (mut catalog, mut picture) = (metadata.watch(), metadata.view().watch());
        while !wanted(self.choice()) {
            tokio::select! {
                Ok(()) = catalog.changed() => {}
                _ = picture.changed() => {}
            }
        }
    }
}

fn is_here(choice: Choice) -> bool {
    matches!(choice, Choice::Here | Choice::HereForNow)
}
