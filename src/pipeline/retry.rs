//! Asks a model until it has answered, or a record has had its retries.

use std::time::Duration;

use tokio::time::sleep;

use super::failure::{Failure, FailureKind, Halt, Setback};
use super::stage::Stage;
use crate::models::{Answer, AskError, Listener, Prepared, Served};

const RETRIES_DEFAULT: u32 = 2;
const BACKOFF_FIRST: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
/// A version is retired a moment before its pipelines are given the next.
const RECAST_PAUSE: Duration = Duration::from_millis(50);

/// What is left of one request's.
pub struct Retries {
    left: u32,
    backoff: Duration,
}

impl Retries {
    pub fn of(stage: &Stage) -> Retries {
        Retries { left: stage.pipeline.spec.retries.unwrap_or(RETRIES_DEFAULT), backoff: BACKOFF_FIRST }
    }

    pub fn remain(&self) -> bool {
        self.left > 0
    }

    /// Uses one up.
    pub async fn back_off(&mut self) {
        // Records that failed together do not come back together.
        sleep(self.backoff.mul_f64(rand::random_range(0.75..1.25))).await;
        (self.left, self.backoff) = (self.left - 1, BACKOFF_MAX.min(2 * self.backoff));
    }
}

/// `listen` is called as each attempt begins.
pub async fn ask(
    stage: &Stage,
    model: &Served,
    prepared: &Prepared,
    priority: i32,
    mut listen: impl FnMut() -> Option<Listener>,
) -> Result<Answer, Setback> {
    let mut retries = Retries::of(stage);
    let (kind, cause) = loop {
        match model.ask(prepared, priority, listen()).await {
            Ok(answer) => return Ok(answer),
            Err(AskError::Stopped) => return Err(Halt::ModelStopped.into()),
            Err(AskError::Superseded) => {
                sleep(RECAST_PAUSE).await;
                return Err(Setback::Superseded);
            }
            Err(AskError::Interrupted) => {}
            Err(AskError::Failed(_)) if retries.remain() => {
                stage.metrics.count_retry();
                retries.back_off().await;
            }
            Err(AskError::Failed(cause)) => break (FailureKind::Model, cause),
            Err(AskError::TooLong(cause)) => break (FailureKind::TooLong, cause),
            Err(AskError::Refused(cause)) => break (FailureKind::Request, cause),
        }
    };
    Err(Failure::new(kind, cause).into())
}
