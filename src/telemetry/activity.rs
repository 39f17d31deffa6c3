//! Slow work that an operator may be waiting for, such as loading a model, for the service's status line.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

/// The oldest first.
static UNDER_WAY: Mutex<Vec<Arc<str>>> = Mutex::new(Vec::new());
static LISTENER: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// Lasts until it is dropped.
#[must_use]
pub struct Activity(Arc<str>);

impl Activity {
    /// `what` is like "recovering the log", and holds no record's text.
    pub fn begin(what: impl Into<Arc<str>>) -> Activity {
        let activity = Activity(what.into());
        UNDER_WAY.lock().push(activity.0.clone());
        tell_listener();
        activity
    }

    pub async fn during<T>(what: impl Into<Arc<str>>, work: impl Future<Output = T>) -> T {
        let _activity = Activity::begin(what);
        work.await
    }

    /// The one that began last, which is usually a part of those before it.
    pub fn latest() -> Option<Arc<str>> {
        UNDER_WAY.lock().last().cloned()
    }

    /// A process has one listener. It is called on the thread where an activity has begun or ended.
    pub fn on_change(listener: impl Fn() + Send + Sync + 'static) {
        LISTENER.get_or_init(|| Box::new(listener));
    }
}

impl Drop for Activity {
    fn drop(&mut self) {
        UNDER_WAY.lock().retain(|other| !Arc::ptr_eq(other, &self.0));
        tell_listener();
    }
}

fn tell_listener() {
    LISTENER.get().inspect(|listener| listener());
}
