//! Why a store is given up, and how a hang is noticed.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// How long work on a store may show no sign of life.
pub const HANG: Duration = Duration::from_secs(60);
const WATCH_PERIOD: Duration = Duration::from_secs(5);

/// Each is a reason to build the store again. None quotes an entry, as sled's own messages can.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("its files are damaged: {0}")]
    Damaged(&'static str),
    #[error("its files cannot be used: {0}")]
    Io(io::ErrorKind),
    #[error("{0}")]
    Outdated(&'static str),
    #[error("work on its files has stopped moving")]
    Hung,
}

impl Fault {
    /// Takes a panic for damage.
    pub fn catch<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Fault::Damaged("using them caused a panic")))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        Fault::Io(error.kind())
    }
}

impl From<sled::Error> for Fault {
    fn from(error: sled::Error) -> Fault {
        match error {
            sled::Error::Io(error) => error.into(),
            _ => Fault::Damaged("sled cannot read them"),
        }
    }
}

impl From<postcard::Error> for Fault {
    fn from(_: postcard::Error) -> Fault {
        Fault::Damaged("an entry is not of its type")
    }
}

/// The seconds that are left before work counts as hung. They are counted off, so a stalled process is no hang.
#[derive(Clone)]
pub struct Pulse(Arc<AtomicU64>);

impl Default for Pulse {
    fn default() -> Pulse {
        Pulse(Arc::new(HANG.as_secs().into()))
    }
}

impl Pulse {
    pub fn beat(&self) {
        self.allow(Duration::ZERO);
    }

    /// Before one step that is known to take long.
    pub fn allow(&self, more: Duration) {
        self.0.store((HANG + more).as_secs(), Ordering::Relaxed);
    }

    pub async fn stopped(&self) {
        let count_off = |left: u64| left.checked_sub(WATCH_PERIOD.as_secs());
        while self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, count_off).is_ok() {
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    }
}
