//! A run's state in one file, for the same build on the same kind of machine:
//!
//! ```text
//! | run: u64 | steps: u64 | checksum: u64 | weights | means | squares |
//! ```

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::Path;

use bytemuck::cast_slice;
use tempfile::NamedTempFile;

use super::optimizer::Optimizer;
use super::plan::Plan;
use super::terms::Example;
use crate::types::Precision;

type Header = [u64; 3];

/// Tells runs apart by what decides their course.
#[derive(Clone, Copy)]
pub struct RunId(u64);

impl RunId {
    pub fn of(examples: &[Example], plan: &Plan, precision: Precision, start: &[f32]) -> Self {
        let mut hasher = DefaultHasher::new();
        examples.iter().for_each(|example| format!("{example:?}").hash(&mut hasher));
        (format!("{plan:?}"), precision, cast_slice::<f32, u8>(start)).hash(&mut hasher);
        Self(hasher.finish())
    }
}

pub fn write(file: &Path, run: RunId, state: &Optimizer) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    draft.write_all(cast_slice(&header(run, state)))?;
    lists(state).into_iter().try_for_each(|list| draft.write_all(list))?;
    draft.as_file().sync_data()?;
    draft.persist(file)?;
    Ok(())
}

pub fn read(file: &Path, run: RunId, weights: usize) -> Result<Optimizer, String> {
    const DAMAGED: &str = "it is damaged";

    let bytes = fs::read(file).map_err(|error| error.to_string())?;
    let (written, body) = bytes.split_at_checked(size_of::<Header>()).ok_or(DAMAGED)?;
    let written: Header = bytemuck::pod_read_unaligned(written);
    if written[0] != run.0 {
        return Err("it is from a run with other examples, settings or starting weights".into());
    }
    let list_bytes = weights * size_of::<f32>();
    if body.len() != 3 * list_bytes {
        return Err(DAMAGED.into());
    }
    let list = |nth: usize| {
        let (numbers, _) = body[nth * list_bytes..][..list_bytes].as_chunks();
        numbers.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect()
    };
    let state = Optimizer { steps: written[1] as usize, weights: list(0), moments: [list(1), list(2)] };
    if header(run, &state) == written { Ok(state) } else { Err(DAMAGED.into()) }
}

fn header(run: RunId, state: &Optimizer) -> Header {
    let mut hasher = DefaultHasher::new();
    (state.steps, lists(state)).hash(&mut hasher);
    [run.0, state.steps as u64, hasher.finish()]
}

fn lists(state: &Optimizer) -> [&[u8]; 3] {
    [&state.weights, &state.moments[0], &state.moments[1]].map(|list| cast_slice(list))
}
