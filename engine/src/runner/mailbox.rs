//! The way to hand a model to one of the engine's threads, which waits for several things and so sleeps by parking.

use std::sync::mpsc::Sender;
use std::thread::Thread;

use super::Runner;

/// Wakes the thread for each model, and once more when it is dropped.
pub struct Mailbox {
    // Fields drop in order, so the thread is woken to a channel that is already closed.
    sender: Sender<Runner>,
    thread: WakeOnDrop,
}

struct WakeOnDrop(Thread);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl Mailbox {
    pub fn new(sender: Sender<Runner>, thread: Thread) -> Self {
        Self { sender, thread: WakeOnDrop(thread) }
    }

    pub fn thread(&self) -> Thread {
        self.thread.0.clone()
    }

    /// If the thread is gone the runner is dropped, which shows as a stopped replica.
    pub fn send(&self, runner: Runner) {
        if self.sender.send(runner).is_ok() {
            self.thread.0.unpark();
        }
    }
}
