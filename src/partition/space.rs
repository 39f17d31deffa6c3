//! Keeps writers from filling the disk, so that checkpoints, progress and retention always have room to work.

use std::io;
use std::path::Path;

use parking_lot::Mutex;

/// Producers are refused once less than this is free, or a tenth of a smaller disk.
const RESERVE_BYTES_MAX: u64 = 512 << 20;

/// Who is writing. When space runs short, producers stop first: pipelines and consumer groups that go on are what
/// lets retention free some.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Claim {
    Producer,
    /// A pipeline's outcomes, an internal topic, or what a leader sends. These may use three quarters of the reserve.
    Node,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

impl Usage {
    /// Of the file system that holds `folder`. Blocks.
    pub fn measure(folder: &Path) -> io::Result<Usage> {
        let stats = rustix::fs::statvfs(folder)?;
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        Ok(Usage { free_bytes: bytes(stats.f_bavail), total_bytes: bytes(stats.f_blocks) })
    }

    /// Whether producers are refused.
    pub fn is_full(self) -> bool {
        self.free_bytes < self.reserve_bytes(Claim::Producer)
    }

    fn reserve_bytes(self, claim: Claim) -> u64 {
        let reserve = RESERVE_BYTES_MAX.min(self.total_bytes / 10);
        match claim {
            Claim::Producer => reserve,
            Claim::Node => reserve / 4,
        }
    }
}

/// The last measurement, less what has been written since.
#[derive(Default)]
pub(super) struct Space(Mutex<Usage>);

impl Space {
    pub fn update(&self, usage: Usage) {
        *self.0.lock() = usage;
    }

    pub fn usage(&self) -> Usage {
        *self.0.lock()
    }

    pub fn is_full(&self) -> bool {
        self.usage().is_full()
    }

    /// Takes `bytes` of the free space, unless that would reach into the reserve.
    pub fn take(&self, claim: Claim, bytes: usize) -> bool {
        let mut usage = self.0.lock();
        // Some network and virtual file systems report no size at all.
        if usage.total_bytes == 0 {
            return true;
        }
        let left = usage.free_bytes.checked_sub(bytes as u64).filter(|&left| left >= usage.reserve_bytes(claim));
        usage.free_bytes = left.unwrap_or(usage.free_bytes);
        left.is_some()
    }
}
