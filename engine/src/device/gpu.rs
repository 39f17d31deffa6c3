//! A GPU. Each model on it has a stream and a thread of its own, and the GPU shares itself among them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Device, DeviceMemory};
use crate::backend::CacheBudget;
pub use crate::backend::cuda::count;
use crate::backend::cuda::{Card, Cuda};
use crate::load_error::LoadError;
use crate::models::{self, Network};
use crate::runner::{self, Mailbox};
use crate::selftest::{self, Check};
use crate::types::Precision;

struct Gpu {
    card: &'static Card,
}

pub fn open(ordinal: u16) -> Result<Box<dyn Device>, String> {
    Ok(Box::new(Gpu { card: Card::open(ordinal)? }))
}

impl Device for Gpu {
    fn name(&self) -> String {
        self.card.name()
    }

    fn describe(&self) -> String {
        self.card.describe()
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn memory(&self) -> Option<DeviceMemory> {
        let (free, total) = self.card.free_and_total_bytes().ok()?;
        Some(DeviceMemory { used_bytes: (total - free) as u64, total_bytes: total as u64 })
    }

    fn load(&self, folder: &Path, precision: Precision, budget: &CacheBudget) -> Result<Network, LoadError> {
        let _turn = self.card.loading.lock();
        models::load(&Cuda::new(self.card)?, folder, precision, budget)
    }

    /// It mostly sleeps, and the GPU stands idle whenever it is late. So it keeps its priority.
    fn thread(&self) -> io::Result<Arc<Mailbox>> {
        runner::spawn(|| ()).map(Arc::new)
    }

    fn selftest(&self, report: &mut dyn FnMut(Check)) -> Result<(), LoadError> {
        selftest::run(&Cuda::new(self.card)?, report)
    }
}
