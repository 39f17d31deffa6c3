//! With the `cuda` feature, compiles the GPU's kernels.

use std::env;
use std::path::Path;
use std::process::Command;

const KERNELS: &str = "src/backend/cuda/kernels";

/// Machine code for Ampere and Ada, and for Hopper. The driver compiles the PTX for anything newer.
const TARGETS: [&str; 3] =
    ["arch=compute_80,code=sm_80", "arch=compute_90,code=sm_90", "arch=compute_90,code=compute_90"];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_CUDA").is_none() {
        return;
    }
    println!("cargo::rerun-if-changed={KERNELS}");
    let status = Command::new("nvcc")
        .args(["--fatbin", "--std=c++17", "--threads=0", "--Werror=all-warnings", "--generate-line-info"])
        .args(TARGETS.map(|target| format!("--generate-code={target}")))
        .arg(Path::new(KERNELS).join("kernels.cu"))
        .arg("-o")
        .arg(Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("kernels.fatbin"))
        .status()
        .expect("the cuda feature needs nvcc on the PATH, which packaging/with-cuda provides");
    assert!(status.success(), "nvcc could not compile the kernels");
}
