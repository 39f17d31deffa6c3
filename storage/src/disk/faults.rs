//! Lets a test watch, delay or fail the file system calls of its own thread.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use super::Call;

type Hook = Box<dyn FnMut(Call, &Path) -> io::Result<()>>;

thread_local! {
    static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

/// Runs `work` with `hook` in front of every call.
pub fn with_hook<T>(hook: impl FnMut(Call, &Path) -> io::Result<()> + 'static, work: impl FnOnce() -> T) -> T {
    HOOK.set(Some(Box::new(hook)));
    let result = work();
    HOOK.set(None);
    result
}

pub fn failing<T>(failed: Call, kind: ErrorKind, work: impl FnOnce() -> T) -> T {
    with_hook(move |call, _| if call == failed { Err(kind.into()) } else { Ok(()) }, work)
}

/// The calls that `work` makes, each with its file's extension.
pub fn trace(work: impl FnOnce()) -> Vec<(Call, String)> {
    let calls = Rc::new(RefCell::new(Vec::new()));
    let seen = Rc::clone(&calls);
    let note = move |call, path: &Path| {
        seen.borrow_mut().push((call, path.extension().unwrap_or_default().to_string_lossy().into_owned()));
        Ok(())
    };
    with_hook(note, work);
    calls.take()
}

/// A write that the hook fails still takes place, since a real one may leave any of its bytes behind. A sync is left
/// out: no test could tell, and it would be most of their time.
pub(super) fn intercept(call: Call, path: &Path, perform: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let verdict = HOOK.with_borrow_mut(|hook| hook.as_mut().map_or(Ok(()), |hook| hook(call, path)));
    match call {
        Call::Sync | Call::SyncFolder => verdict,
        Call::Write => perform().and(verdict),
        Call::Resize | Call::Rename | Call::Remove => verdict.and_then(|()| perform()),
    }
}
