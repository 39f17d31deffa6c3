//! SIGTERM and SIGINT stop the node, and SIGHUP reloads it. They are heard on a task of their own, whatever the node
//! is waiting for.

use std::io::{self, IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::herald::{Herald, Stage};

#[derive(Default)]
pub struct Signals {
    /// Whether anyone acts on `stop`.
    is_gentle: AtomicBool,
    stop: CancellationToken,
    reload: Notify,
}

impl Signals {
    pub fn catch(herald: Arc<Herald>) -> io::Result<Arc<Signals>> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (mut hangup, had_terminal) = (signal(SignalKind::hangup())?, stderr().is_terminal());
        let signals = Arc::new(Signals::default());
        let own = signals.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    Some(()) = terminate.recv() => own.on_stop(&herald),
                    Some(()) = interrupt.recv() => own.on_stop(&herald),
                    Some(()) = hangup.recv() => {
                        if !had_terminal || stderr().is_terminal() {
                            own.reload.notify_one();
                        } else if !own.stop.is_cancelled() {
                            // Its terminal has closed, of which both the shell and the kernel may tell it.
                            own.on_stop(&herald);
                        }
                    }
                    else => return,
                }
            }
        });
        Ok(signals)
    }

    /// From this call on, the first signal to stop resolves the future, and no longer ends the process.
    pub fn stop_gently(&self) -> impl Future<Output = ()> + use<> {
        self.is_gentle.store(true, Ordering::Relaxed);
        self.stop.clone().cancelled_owned()
    }

    /// Resolves if a reload was asked for since it last did.
    pub async fn reload(&self) {
        self.reload.notified().await;
    }

    fn on_stop(&self, herald: &Herald) {
        if self.stop.is_cancelled() {
            tracing::warn!("told to stop again, so stopping at once");
            end_process(1);
        }
        if !self.is_gentle.load(Ordering::Relaxed) {
            tracing::info!("told to stop before the log was recovered");
            herald.enter(Stage::Stopping);
            herald.enter(Stage::Stopped(None));
            end_process(0);
        }
        tracing::info!("stopping");
        self.stop.cancel();
    }
}

/// To the log this is a crash, which loses nothing.
fn end_process(status: i32) -> ! {
    // SAFETY: it runs no handlers, so it does not matter what other threads are doing.
    unsafe { libc::_exit(status) }
}
