//! The CPU. Each step takes all its threads, so its models take turns on one thread of the engine.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::Device;
use crate::backend::cpu::Cpu;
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
        Ok(Self { backend: Cpu::new(threads)?, thread: Arc::new(runner::spawn()?) })
    }
}

impl Device for Processor {
    fn name(&self) -> String {
        "cpu".to_owned()
    }

    fn describe(&self) -> String {
        self.backend.describe()
    }

    fn load(&self, folder: &Path, precision: Precision, kv_cache_bytes: Option<usize>) -> Result<Network, LoadError> {
        models::load(&self.backend, folder, precision, kv_cache_bytes)
    }

    fn thread(&self) -> io::Result<Arc<Mailbox>> {
        Ok(Arc::clone(&self.thread))
    }

    fn selftest(&self, report: &mut dyn FnMut(Check)) -> Result<(), LoadError> {
        selftest::run(&self.backend, report)
    }
}
