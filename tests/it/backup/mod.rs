//! `fatwood backup` and `fatwood restore`.

mod clients;
mod faults;
mod pipelines;
mod transactions;

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Node, PATIENCE, eventually};

/// Takes a backup through `node`, and gives its folder. On a busy machine a partition can be long without a leader.
#[track_caller]
pub fn back_up(node: &Node, name: &str) -> PathBuf {
    eventually(PATIENCE, "a backup", || {
        let finished = node.run(&["backup", name]);
        let may_pass = ["try again", "majority"].iter().any(|sign| finished.stderr.contains(sign));
        (finished.code == Some(0) || !may_pass).then(|| finished.success())
    });
    node.folder().join(name)
}

/// Replaces all that `node` had with the backup, and starts it on the same ports.
#[track_caller]
pub fn restore(node: &mut Node, backup: &Path) {
    if node.is_running() {
        node.kill();
    }
    fs::remove_dir_all(node.data_folder()).unwrap();
    node.run(&["restore", backup.to_str().unwrap(), "--data", "data"]).success();
    node.set_flags(&[]);
    node.restart();
}
