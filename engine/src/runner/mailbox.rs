//! A channel into the engine's thread, which listens to several and so sleeps by parking.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Thread;

/// Wakes the thread for each message, and once more when it is dropped.
pub struct Mailbox<T> {
    // Fields drop in order, so the thread is woken to a channel that is already closed.
    sender: Sender<T>,
    thread: WakeOnDrop,
}

struct WakeOnDrop(Thread);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.unpark();
    }
}

impl<T> Mailbox<T> {
    pub fn new(sender: Sender<T>, thread: Thread) -> Self {
        Self { sender, thread: WakeOnDrop(thread) }
    }

    /// Another channel into the same thread.
    pub fn sibling<U>(&self) -> (Mailbox<U>, Receiver<U>) {
        let (sender, receiver) = mpsc::channel();
        (Mailbox::new(sender, self.thread.0.clone()), receiver)
    }

    /// If the receiver is gone the message is dropped, which whoever waits on it sees as a stopped model.
    pub fn send(&self, message: T) {
        if self.sender.send(message).is_ok() {
            self.thread.0.unpark();
        }
    }
}
