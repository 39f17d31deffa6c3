//! `fatwood selftest`

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use fatwood_engine::{Check, DeviceChoice, Engine, EngineOptions};
use serde_json::json;

/// More than one, so that the CPU's kernels are checked as they divide their work.
const THREADS: usize = 2;

#[derive(clap::Args)]
pub struct Selftest {
    /// What to check: auto, cpu, or GPUs like cuda:0,cuda:1
    #[arg(long, env = "FATWOOD_DEVICE", default_value = "auto")]
    device: DeviceChoice,

    /// Print only the checks, each as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Selftest {
    pub fn run(self) -> Result<()> {
        let engine = Engine::start(&self.device, EngineOptions { threads: THREADS, kv_cache_bytes: None })?;
        let reason = engine.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
        eprintln!("Checking {}{reason}.", engine.describe());

        let (mut checks, mut failures) = (0, 0);
        engine.selftest(|device, check| {
            checks += 1;
            failures += usize::from(!check.passed());
            // The verdict must not depend on whether anyone reads this.
            let _ = writeln!(stdout(), "{}", self.line(device, &check));
        })?;
        ensure!(failures == 0, "{failures} of {checks} checks failed; do not serve models on this device");
        eprintln!("All {checks} checks passed.");
        Ok(())
    }

    fn line(&self, device: &str, check: &Check) -> String {
        let (Check { name, precision, error, tolerance }, passed) = (check, check.passed());
        if self.json {
            let line = json!({"device": device, "check": name, "precision": precision, "passed": passed,
                "error": error, "tolerance": tolerance});
            return line.to_string();
        }
        let verdict = if passed { "ok" } else { "FAILED" };
        format!("{verdict:6}  {device}  {precision:4}  {name:66}  error {error:7.1e}, at most {tolerance:.0e}")
    }
}
