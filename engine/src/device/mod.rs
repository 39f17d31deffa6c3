//! The devices that an engine runs on: choosing them, opening them, and which backend and thread each gives a model.

mod choice;
#[cfg(feature = "cuda")]
mod gpu;
mod processor;

use std::io;
use std::path::Path;
use std::sync::Arc;

pub use choice::DeviceChoice;
use processor::Processor;

use crate::backend::CacheBudget;
use crate::load_error::LoadError;
use crate::models::Network;
use crate::runner::Mailbox;
use crate::selftest::Check;
use crate::types::Precision;

pub trait Device: Send + Sync {
    /// As a user would write it.
    fn name(&self) -> String;

    fn describe(&self) -> String;

    fn is_gpu(&self) -> bool;

    /// `None` if it does not answer.
    fn memory(&self) -> Option<DeviceMemory>;

    fn load(&self, folder: &Path, precision: Precision, budget: &CacheBudget) -> Result<Network, LoadError>;

    /// The thread that is to run a newly loaded model.
    fn thread(&self) -> io::Result<Arc<Mailbox>>;

    fn selftest(&self, report: &mut dyn FnMut(Check)) -> Result<(), LoadError>;
}

/// Of the whole device, whichever process uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceMemory {
    pub used_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot use cuda:{ordinal}: {reason}")]
    Gpu { ordinal: u16, reason: String },

    #[error("cannot start the engine's threads: {0}")]
    Threads(#[from] io::Error),
}

type Devices = Vec<Box<dyn Device>>;

/// Gives the devices, and for [`DeviceChoice::Auto`] the reason for them.
pub fn open(choice: &DeviceChoice, threads: usize) -> Result<(Devices, Option<String>), StartError> {
    let processor = || Processor::start(threads).map(|processor| -> Devices { vec![Box::new(processor)] });
    let named = |&ordinal| gpu::open(ordinal).map_err(|reason| StartError::Gpu { ordinal, reason });
    Ok(match choice {
        DeviceChoice::Cpu => (processor()?, None),
        DeviceChoice::Cuda(ordinals) => (ordinals.iter().map(named).collect::<Result<_, _>>()?, None),
        DeviceChoice::Auto => match first_usable_gpu() {
            Ok((gpu, reason)) => (vec![gpu], Some(reason)),
            Err(reason) => (processor()?, Some(reason)),
        },
    })
}

/// Gives the reason for the outcome either way.
fn first_usable_gpu() -> Result<(Box<dyn Device>, String), String> {
    let (count, mut reasons) = (gpu::count()?, Vec::new());
    for ordinal in 0..count {
        match gpu::open(ordinal) {
            Ok(gpu) => {
                reasons.push(match count - ordinal {
                    _ if count == 1 => "it is the only GPU".to_owned(),
                    1 => format!("it is the only one of {count} GPUs that can be used"),
                    _ => format!(
                        "it is the first of {count} GPUs that can be used; name several to use them all, as in \
                         --device cuda:{ordinal},cuda:{}",
                        ordinal + 1
                    ),
                });
                return Ok((gpu, reasons.join("; ")));
            }
            Err(reason) => reasons.push(StartError::Gpu { ordinal, reason }.to_string()),
        }
    }
    Err(reasons.join("; "))
}

#[cfg(not(feature = "cuda"))]
mod gpu {
    const ABSENT: &str = "this build has no CUDA support, which takes `--features cuda`";

    pub fn count() -> Result<u16, String> {
        Err(ABSENT.to_owned())
    }

    pub fn open(_ordinal: u16) -> Result<Box<dyn super::Device>, String> {
        Err(ABSENT.to_owned())
    }
}
