//! `fatwood selftest`

use std::io::{Write, stderr, stdout};

use anyhow::{Result, ensure};
use fatwood_engine::{Check, DeviceChoice, Engine, EngineOptions};
use serde_json::json;

use crate::telemetry;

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
        telemetry::start_logging(telemetry::LogFormat::Text);
        let engine = Engine::start(&self.device, EngineOptions { threads: THREADS, kv_cache_bytes: None })?;
        let reason = engine.reason().map(|reason| format!(": {reason}")).unwrap_or_default();
        // Whoever checks a CUDA build means its GPU, and a pass on the CPU would hide a broken driver.
        let fell_back = cfg!(feature = "cuda") && self.device == DeviceChoice::Auto && !engine.runs_on_gpus();
        ensure!(!fell_back, "there is no GPU to check{reason}. To check the CPU, add --device cpu");
        // The verdict must not depend on whether anyone reads what is printed.
        let _ = writeln!(stderr(), "Checking {}{reason}.", engine.describe());

        let (mut checks, mut failures) = (0, 0);
        engine.selftest(|device, check| {
            checks += 1;
            failures += usize::from(!check.passed());
            let _ = writeln!(stdout(), "{}", self.line(device, &check));
        })?;
        ensure!(failures == 0, "{failures} of {checks} checks failed; do not serve models where they did");
        let _ = writeln!(stderr(), "All {checks} checks passed on {}.", engine.device_names().join(" and "));
        Ok(())
    }

    fn line(&self, device: &str, check: &Check) -> String {
        let (Check { name, precision, error, tolerance, fault }, passed) = (check, check.passed());
        if self.json {
            let line = json!({"device": device, "check": name, "precision": precision, "passed": passed,
                "error": error, "tolerance": tolerance, "fault": fault});
            return line.to_string();
        }
        let verdict = if passed { "ok" } else { "FAILED" };
        let outcome = fault.clone().unwrap_or_else(|| format!("error {error:7.1e}, at most {tolerance:.0e}"));
        format!("{verdict:6}  {device}  {precision:4}  {name:66}  {outcome}")
    }
}
