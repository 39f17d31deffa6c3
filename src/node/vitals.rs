//! The parts without which a node does nothing, and a question for each that it can answer only by doing its work.
//!
//! Other nodes, free space and models are left out: a restart mends none of them, and the log serves without them.

use std::fmt;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::Node;
use crate::cluster::{now_ms, unblock};
use crate::http::Observer;

const PULSE_FILE: &str = "fatwood.pulse";

#[derive(Clone, Copy, Debug)]
pub enum Part {
    Runtime,
    BlockingPool,
    Disk,
    Groups,
    Steward,
    Keeper,
}

impl Part {
    /// Each needs those before it, so the first that is stuck is the cause.
    pub const ALL: [Part; 6] =
        [Part::Runtime, Part::BlockingPool, Part::Disk, Part::Groups, Part::Steward, Part::Keeper];
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Part::Runtime => "the threads that serve requests",
            Part::BlockingPool => "the threads that read and write files",
            Part::Disk => "the data folder's disk",
            Part::Groups => "a Raft group",
            Part::Steward => "the task that holds elections",
            Part::Keeper => "the task that opens and closes partitions",
        })
    }
}

pub struct Vitals {
    pulse_file: PathBuf,
    /// Once the node is open.
    node: OnceLock<Arc<Observer>>,
}

impl Vitals {
    pub fn new(data: &Path) -> Vitals {
        Vitals { pulse_file: data.join(PULSE_FILE), node: OnceLock::new() }
    }

    pub fn attach(&self, node: &Node) {
        self.node.get_or_init(|| node.observer());
    }

    /// Returns once `part` has answered, or at once if it has not begun or has been shut down.
    pub async fn check(&self, part: Part) -> io::Result<()> {
        match (part, self.node.get()) {
            (Part::BlockingPool, _) => unblock(|| ()).await,
            (Part::Disk, node) => {
                // Until the node is open, the folder may be someone else's.
                let (file, may_create) = (self.pulse_file.clone(), node.is_some());
                unblock(move || write_pulse(&file, may_create)).await.or_else(excuse)?;
            }
            (Part::Groups, Some(node)) => node.metadata.groups().pulse().await,
            (Part::Steward, Some(node)) => node.metadata.review().await,
            // During a start, one partition's recovery may take any time.
            (Part::Keeper, Some(node)) if node.started.initialized() => node.partitions.pulse().await,
            (Part::Runtime | Part::Groups | Part::Steward | Part::Keeper, _) => {}
        }
        Ok(())
    }
}

fn write_pulse(path: &Path, may_create: bool) -> io::Result<()> {
    let mut file = File::options().write(true).create(may_create).truncate(false).open(path)?;
    file.write_all(&now_ms().to_be_bytes())?;
    file.sync_data()
}

/// A disk that is full has answered, and so has one that was not asked for lack of descriptors.
fn excuse(error: io::Error) -> io::Result<()> {
    if matches!(error.raw_os_error(), Some(libc::EIO | libc::EROFS)) { Err(error) } else { Ok(()) }
}
