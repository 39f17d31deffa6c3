//! Built without libFuzzer, a target checks its seeds and a few mutants of each.

use std::process::Command;

#[test]
fn every_target_accepts_its_seeds_and_survives_their_mutants() {
    for target in [env!("CARGO_BIN_EXE_fuzz-batch"), env!("CARGO_BIN_EXE_fuzz-request")] {
        let output = Command::new(target).output().unwrap();
        assert!(output.status.success(), "{target}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
