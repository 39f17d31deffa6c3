//! The CPU. Each step takes all its threads, so its models take turns on one thread of the engine.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{Device, DeviceMemory};
use crate::backend::CacheBudget;
use crate::backend::cpu::{Cpu, lower_thread_priority};
use crate::load_error::LoadError;
use crate::models::{self, Network};
use crate::runner::{self, Mailbox};
use crate::selftest::{self, Check};
use crate::types::Precision;

pub struct Processor {
    backend: Cpu,
    thread: Arc<Mailbox>,
}

impl Processor {
    pub fn start(threads: usize) -> io::Result<Self> {
        Ok(Self { backend: Cpu::new(threads)?, thread: Arc::new(runner::spawn(lower_thread_priority)?) })
    }
}

impl Device for Processor {
    fn name(&self) -> String {
        "cpu".to_owned()
    }

    fn describe(&self) -> String {
        self.backend.describe()
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn memory(&self) -> Option<DeviceMemory> {
        let table = std::fs::read_to_string("/proc/meminfo").ok()?;
        let kibibytes = |row| table.split_once(row)?.1.split_whitespace().next()?.parse::<u64>().ok();
        let (total, available) = (kibibytes("MemTotal:")?, kibibytes("MemAvailable:")?);
        Some(DeviceMemory { used_bytes: total.saturating_sub(available) << 10, total_bytes: total << 10 })
    }

    fn load(&self, folder: &Path, precision: Precision, budget: &CacheBudget) -> Result<Network, LoadError> {
        models::load(&self.backend, folder, precision, budget)
    }

    fn thread(&self) -> io::Result<Arc<Mailbox>> {
        Ok(Arc::clone(&self.thread))
    }

    fn selftest(&self, report: &mut dyn FnMut(Check)) -> Result<(), LoadError> {
        selftest::run(&self.backend, report)
    }
}
