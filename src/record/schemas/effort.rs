//! Bounds on work. They count steps and not time, so that every node comes to the same answer.

use std::fmt::Arguments;

use super::{MESSAGE_BYTES_MAX, clip};

const OBSTACLES_MAX: usize = 20;

/// How many steps are left.
pub struct Effort(pub usize);

#[derive(Debug)]
pub struct Spent;

impl Effort {
    pub const OF_COMPARING: Effort = Effort(4_000_000);

    pub fn spend(&mut self, steps: usize) -> Result<(), Spent> {
        self.0 = self.0.checked_sub(steps).ok_or(Spent)?;
        Ok(())
    }
}

/// The first few reasons why one schema cannot read another's data.
#[derive(Default)]
pub struct Obstacles(Vec<String>);

impl Obstacles {
    pub fn add(&mut self, reason: Arguments) {
        if self.0.len() < OBSTACLES_MAX {
            self.0.push(clip(&reason.to_string(), MESSAGE_BYTES_MAX).to_owned());
        }
    }

    pub fn into_reasons(mut self) -> Vec<String> {
        self.0.dedup();
        self.0
    }
}
