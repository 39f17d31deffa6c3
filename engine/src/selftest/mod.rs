//! Checks a backend against the CPU's portable kernels in f32, on random numbers and with nothing to download.
//!
//! Each case is written once and run on both. Outputs start as NaN, so a number that a kernel leaves out fails too.

mod adapters;
mod attention;
mod models;
mod rig;
mod rows;
mod sampling;

use std::fmt::Display;

use rig::{Rig, Rows};

use crate::backend::Backend;
use crate::backend::cpu::{Cpu, Isa};
use crate::load_error::LoadError;
use crate::types::Precision;

#[derive(Clone, Debug)]
pub struct Check {
    pub name: String,
    pub precision: Precision,
    /// The largest, over all rows, of ‖found − expected‖ / ‖expected‖.
    pub error: f64,
    pub tolerance: f64,
    /// Why it could not run to its end, in which case the error is infinite.
    pub fault: Option<String>,
}

impl Check {
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

/// Its `Display` is its name.
trait Case: Display {
    /// In f32, and then in bf16 if the case has a variant in it. One rounding to bf16 moves a number by up to 0.004 of
    /// itself.
    const TOLERANCES: &[f64] = &[1e-4, 1e-2];

    fn run<B: Backend>(&self, rig: Rig<B>) -> Result<Rows, LoadError>;
}

/// Ends at the first check that cannot run, since a device that has failed would fail all the rest.
pub fn run(backend: &impl Backend, report: &mut dyn FnMut(Check)) -> Result<(), LoadError> {
    let reference = Cpu::with_isa(1, Isa::Portable).map_err(LoadError::Threads)?;
    let mut suite = Suite { backend, reference: &reference, report, has_fault: false };
    suite.check(rows::embeddings())?;
    suite.check(rows::layers())?;
    suite.check(rows::norms())?;
    suite.check(rows::poolings())?;
    suite.check(attention::rotations())?;
    suite.check(attention::paged())?;
    suite.check(attention::full())?;
    suite.check(sampling::cases())?;
    suite.check(models::decoders())?;
    suite.check([models::RunningAhead])?;
    suite.check(models::encoders())?;
    suite.check([adapters::Decoder])?;
    suite.check([adapters::Classifier])
}

struct Suite<'a, B> {
    backend: &'a B,
    reference: &'a Cpu,
    report: &'a mut dyn FnMut(Check),
    has_fault: bool,
}

impl<B: Backend> Suite<'_, B> {
    fn check<C: Case>(&mut self, cases: impl IntoIterator<Item = C>) -> Result<(), LoadError> {
        for case in cases {
            let expected = case.run(Rig { backend: self.reference, precision: Precision::F32 })?;
            for (precision, &tolerance) in [Precision::F32, Precision::Bf16].into_iter().zip(C::TOLERANCES) {
                if self.has_fault {
                    return Ok(());
                }
                let found = case.run(Rig { backend: self.backend, precision });
                let error = found.as_ref().map_or(f64::INFINITY, |found| largest_error(found, &expected));
                let fault = found.err().map(|fault| fault.to_string());
                self.has_fault = fault.is_some();
                (self.report)(Check { name: case.to_string(), precision, error, tolerance, fault });
            }
        }
        Ok(())
    }
}

/// Infinite if the shapes differ, there is nothing to compare, or a number is not finite.
fn largest_error(found: &Rows, expected: &Rows) -> f64 {
    if expected.is_empty() || !found.iter().map(Vec::len).eq(expected.iter().map(Vec::len)) {
        return f64::INFINITY;
    }
    let error = |(found, expected): (&Vec<f32>, &Vec<f32>)| {
        let gap: f64 = found.iter().zip(expected).map(|(found, expected)| f64::from(found - expected).powi(2)).sum();
        let size: f64 = expected.iter().map(|&expected| f64::from(expected).powi(2)).sum();
        if gap.is_finite() { (gap / size.max(f64::MIN_POSITIVE)).sqrt() } else { f64::INFINITY }
    };
    found.iter().zip(expected).map(error).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_missing_or_nan_row_is_not_hidden_by_the_others() {
        let expected = vec![vec![3000.0, 4000.0], vec![3.0, 4.0], vec![0.0]];
        let with = |row| largest_error(&vec![expected[0].clone(), row, vec![0.0]], &expected);
        assert_eq!([with(vec![3.0, 4.0]), with(vec![3.0, 5.0])], [0.0, 0.2]);
        assert_eq!([with(vec![3.0, f32::NAN]), with(vec![3.0])], [f64::INFINITY; 2]);
        assert_eq!([largest_error(&vec![], &expected), largest_error(&vec![], &vec![])], [f64::INFINITY; 2]);
    }

    #[test]
    fn every_instruction_set_passes() {
        for isa in Isa::available() {
            run(&Cpu::with_isa(2, isa).unwrap(), &mut |check| assert!(check.passed(), "{isa}: {check:?}")).unwrap();
        }
    }
}
