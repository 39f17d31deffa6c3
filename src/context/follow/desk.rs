//! One session's store and fold, which its clerk writes and anyone reads.

use std::sync::OnceLock;

use parking_lot::{RwLock, RwLockWriteGuard};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::context::sled_guard::abandon;
use crate::context::store::{Fault, HANG, Pulse, Store};

pub struct Desk<F> {
    /// Readers see it only between commits, and never after a fault in the middle of one.
    contents: RwLock<Option<(F, Store)>>,
    /// Without a fault, the session was stopped.
    pub over: CancellationToken,
    fault: OnceLock<Fault>,
    pub pulse: Pulse,
}

impl<F: Send + 'static> Desk<F> {
    pub fn new() -> Desk<F> {
        let (contents, over) = (RwLock::new(None), CancellationToken::new());
        Desk { contents, over, fault: OnceLock::new(), pulse: Pulse::default() }
    }

    /// The first fault counts.
    pub fn fail(&self, fault: Fault) {
        self.fault.get_or_init(|| fault);
        self.over.cancel();
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.get().copied()
    }

    pub fn furnish(&self, fold: F, store: Store) {
        *self.contents.write() = Some((fold, store));
    }

    pub fn clear(&self) -> Option<(F, Store)> {
        self.contents.write().take()
    }

    /// `None` once the session is over. Blocks.
    pub fn read<T>(&self, look: impl FnOnce(&F, &Store) -> Result<T, Fault>) -> Option<T> {
        let contents = loop {
            match self.contents.try_read_for(HANG) {
                Some(contents) => break contents,
                None if self.over.is_cancelled() => return None,
                None => {}
            }
        };
        self.consult(&contents, look)
    }

    /// The same within a task, which it holds up meanwhile. `None` also while the clerk is writing.
    pub fn glance<T>(&self, look: impl FnOnce(&F, &Store) -> Result<T, Fault>) -> Option<T> {
        let can_block = Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
        let contents = self.contents.try_read().filter(|_| can_block)?;
        block_in_place(|| self.consult(&contents, look))
    }

    fn consult<T>(
        &self,
        contents: &Option<(F, Store)>,
        look: impl FnOnce(&F, &Store) -> Result<T, Fault>,
    ) -> Option<T> {
        let (fold, store) = contents.as_ref()?;
        Fault::catch(|| look(fold, store)).map_err(|fault| self.fail(fault)).ok()
    }

    /// Blocks.
    pub fn write<T>(&self, work: impl FnOnce(&mut F, &mut Store) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut contents = self.contents.write();
        let (fold, store) = contents.as_mut().expect("the clerk stops once its desk is cleared");
        let outcome = Fault::catch(|| work(fold, store));
        if let Err(fault) = outcome {
            self.fail(fault);
            abandon(contents.take());
        }
        // Otherwise a clerk with much to apply would take it again before any reader woke.
        RwLockWriteGuard::unlock_fair(contents);
        outcome
    }
}
