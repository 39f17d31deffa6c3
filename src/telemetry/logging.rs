//! The node's log, on standard error: one line for each entry, as text or as JSON, and without users' text.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::Display;
use std::io::{self, IsTerminal, Write, stderr};
use std::panic::PanicHookInfo;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use tracing::{Level, Metadata};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::MakeWriter;

/// openraft and krafka report their routine work, and as errors the failures that we report ourselves.
const DEFAULT_FILTER: &str = "warn,fatwood=info,openraft=off,krafka=off";
/// The target for what may quote a record. It does not begin with `fatwood`, so that `fatwood=trace` leaves it off.
const USER_TEXT: &str = "user_text";

/// Whether a program reads standard error, and expects every line in the log's form.
static IS_PARSED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// `FATWOOD_LOG` chooses what is logged, in the syntax of `RUST_LOG`.
pub fn start_logging(format: LogFormat) {
    let chosen = std::env::var("FATWOOD_LOG").ok().filter(|filter| !filter.trim().is_empty());
    let (filter, fault) = match EnvFilter::try_new(chosen.as_deref().unwrap_or(DEFAULT_FILTER)) {
        Ok(filter) => (filter, None),
        Err(fault) => (DEFAULT_FILTER.into(), Some(fault)),
    };
    // It would print whole requests, with their keys and users' text.
    let filter = filter.add_directive("ureq_proto=off".parse().expect("it is a directive"));
    // Its complaints can quote cached answers. The cache reports its own faults.
    let filter = filter.add_directive("sled=off".parse().expect("it is a directive"));
    let lines = Lines { is_journal: is_journal(), is_coloured: format == LogFormat::Text && stderr().is_terminal() };
    // It would report a failed write on standard error, and panic when that fails too.
    let log = tracing_subscriber::fmt().log_internal_errors(false);
    let log = log.with_env_filter(filter).with_writer(lines).with_ansi(lines.is_coloured);
    match format {
        LogFormat::Json => log.json().flatten_event(true).with_current_span(false).with_span_list(false).init(),
        LogFormat::Text if lines.is_journal => log.with_target(false).with_level(false).without_time().init(),
        LogFormat::Text => log.with_target(false).init(),
    }
    IS_PARSED.store(format == LogFormat::Json || lines.is_journal, Ordering::Relaxed);
    std::panic::set_hook(Box::new(log_panic));
    if let Some(fault) = fault {
        tracing::warn!("ignoring FATWOOD_LOG: {fault}");
    }
}

/// Says why the process ends.
pub fn log_fatal(error: &impl Display) {
    if IS_PARSED.load(Ordering::Relaxed) && tracing::enabled!(Level::ERROR) {
        tracing::error!("{error}");
    } else {
        let _ = writeln!(stderr(), "error: {error}");
    }
}

/// A message that was put together at run time can quote a record, as that of a string sliced in the wrong place does.
fn log_panic(panic: &PanicHookInfo) {
    let thread = std::thread::current();
    let place = panic.location().map_or_else(|| "an unknown place".to_owned(), ToString::to_string);
    let what = format!("thread {:?} panicked at {place}", thread.name().unwrap_or_default());
    let backtrace = Some(Backtrace::capture()).filter(|backtrace| backtrace.status() == BacktraceStatus::Captured);
    let backtrace = backtrace.map(tracing::field::display);
    if tracing::enabled!(target: USER_TEXT, Level::TRACE) {
        tracing::error!(target: USER_TEXT, backtrace, "{what}: {}", panic.payload_as_str().unwrap_or_default());
    } else if let Some(literal) = panic.payload().downcast_ref::<&'static str>() {
        tracing::error!(backtrace, "{what}: {literal}");
    } else {
        tracing::error!(backtrace, "{what}; FATWOOD_LOG=fatwood=info,{USER_TEXT}=trace shows such messages");
    }
}

/// The variable is inherited by processes whose standard error goes elsewhere, so it names the stream.
fn is_journal() -> bool {
    let own = rustix::fs::fstat(stderr()).map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

#[derive(Clone, Copy)]
struct Lines {
    is_journal: bool,
    is_coloured: bool,
}

/// Takes one whole entry in each write.
struct Line {
    /// As syslog numbers them. The journal takes it off the line.
    priority: Option<u8>,
    is_coloured: bool,
}

impl MakeWriter<'_> for Lines {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { priority: None, is_coloured: self.is_coloured }
    }

    fn make_writer_for(&self, entry: &Metadata<'_>) -> Line {
        let priority = match *entry.level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        Line { priority: self.is_journal.then_some(priority), ..self.make_writer() }
    }
}

impl Line {
    /// Whatever an entry quotes, it cannot end its line and begin another. The escapes are also JSON's.
    fn render(&self, entry: &str) -> String {
        let mut line = self.priority.map(|priority| format!("<{priority}>")).unwrap_or_default();
        for character in entry.strip_suffix('\n').unwrap_or(entry).chars() {
            match character {
                '\n' => line.push_str("\\n"),
                '\x1b' if self.is_coloured => line.push(character),
                '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' => {
                    line.push_str(&format!("\\u{:04x}", u32::from(character)));
                }
                _ => line.push(character),
            }
        }
        line + "\n"
    }
}

impl Write for Line {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        stderr().write_all(self.render(&String::from_utf8_lossy(entry)).as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn an_entry_stays_on_its_line() {
        let line = Line { priority: Some(4), is_coloured: false };
        assert_eq!(line.render("é\n<3>forged\r\x1b[2J\u{2028}\n"), "<4>é\\n<3>forged\\u000d\\u001b[2J\\u2028\n");
    }

    /// The log and the hook are the process's, so the test runs itself again in a process of its own.
    #[test]
    fn a_panic_names_its_place_and_quotes_text_only_when_asked() {
        const TEXT: &str = "TEXT_TO_SLICE";
        if let Ok(text) = std::env::var(TEXT) {
            start_logging(LogFormat::Json);
            return assert!(std::panic::catch_unwind(|| text[..1].len()).is_err());
        }
        let logged = |filter: &str| {
            let mut test = Command::new(std::env::current_exe().unwrap());
            test.args(["a_panic_names_its_place", "--nocapture"]).env(TEXT, "één secret").env("FATWOOD_LOG", filter);
            let entry: serde_json::Value = serde_json::from_slice(&test.output().unwrap().stderr).unwrap();
            assert!(entry["message"].as_str().unwrap().contains("panicked at src/telemetry/logging.rs:"), "{entry}");
            entry.to_string()
        };
        assert!(!logged("").contains("secret") && !logged("fatwood=trace").contains("secret"));
        assert!(logged("fatwood=info,user_text=trace").contains("één secret"));
    }
}
