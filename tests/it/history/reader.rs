//! A real consumer that makes passes through topics from their start, with `read_committed`.

use std::collections::HashMap;

use serde::Deserialize;

use super::{Place, Seen};
use crate::support::python::{Dialogue, script};

#[derive(Deserialize)]
pub struct Pass {
    /// By topic.
    pub seen: HashMap<String, Vec<Seen>>,
    stuck: Vec<(String, Place)>,
}

pub struct Reader {
    script: Dialogue<Pass>,
    /// The passes that were told to end, and have not been collected.
    owed: usize,
}

impl Reader {
    pub fn start(bootstrap: &str) -> Reader {
        Reader { script: Dialogue::start(script("steady_reader.py").arg(bootstrap)), owed: 0 }
    }

    pub fn begin(&mut self, partitions: &[(&str, u32)]) {
        self.script.send(&partitions);
    }

    /// Lets the pass stop once it is past all that has been written by now. Does not wait for that.
    pub fn end(&mut self) {
        self.script.send(&());
        self.owed += 1;
    }

    /// Waits for the passes that were told to end. They do so only if the last stable offset reaches the end.
    pub fn collect(&mut self) -> Vec<Pass> {
        let receive = |_| {
            let pass = self.script.receive();
            assert!(pass.stuck.is_empty(), "a transaction hangs at {:?}", pass.stuck);
            pass
        };
        (0..std::mem::take(&mut self.owed)).map(receive).collect()
    }

    /// A whole pass.
    pub fn read(&mut self, partitions: &[(&str, u32)]) -> Pass {
        assert_eq!(self.owed, 0);
        self.begin(partitions);
        self.end();
        self.collect().remove(0)
    }
}
