//! SIGTERM and SIGINT stop the node, and SIGHUP reloads it. They are heard on a thread of their own, whatever the
//! node's threads are stuck in.

use std::io::{self, IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, oneshot};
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
    pub async fn catch(herald: Arc<Herald>) -> io::Result<Arc<Signals>> {
        let (signals, (report, caught)) = (Arc::new(Signals::default()), oneshot::channel());
        let own = signals.clone();
        let listen = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
            runtime.block_on(own.listen(&herald, report))
        };
        let listener = thread::Builder::new().name("fatwood-signals".to_owned()).spawn(listen)?;
        if caught.await.is_err() {
            listener.join().expect("catching signals does not panic")?;
        }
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

    async fn listen(&self, herald: &Herald, caught: oneshot::Sender<()>) -> io::Result<()> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (mut hangup, had_terminal) = (signal(SignalKind::hangup())?, stderr().is_terminal());
        caught.send(()).unwrap_or_default();
        loop {
            tokio::select! {
                _ = terminate.recv() => self.on_stop(herald),
                _ = interrupt.recv() => self.on_stop(herald),
                _ = hangup.recv() => {
                    if !had_terminal || stderr().is_terminal() {
                        self.reload.notify_one();
                    } else if !self.stop.is_cancelled() {
                        // Its terminal has closed, of which both the shell and the kernel may tell it.
                        self.on_stop(herald);
                    }
                }
            }
        }
    }

    fn on_stop(&self, herald: &Herald) {
        if self.stop.is_cancelled() {
            tracing::warn!("told to stop again, so stopping at once");
            end_process(1);
        }
        if !self.is_gentle.load(Ordering::Relaxed) {
            tracing::info!("told to stop before the log was recovered");
            herald.enter(Stage::Stopping(Instant::now()));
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
