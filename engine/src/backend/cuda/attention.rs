//! Launches attention: in splits for a sequence's one new token, and in tiles for many.

use super::batch::{Batch, List};
use super::cache::{HeadCounts, KvCache};
use super::memory::Matrix;
use super::queue::{Argument, Grid, Queue};
use crate::backend::{Heads, Queries};

/// As in `tiled_attention.cuh`.
const TILE_THREADS: usize = 128;

pub fn paged(
    queue: &Queue,
    batch: &Batch,
    (queries, which): (&Matrix, Queries),
    cache: &KvCache,
    layer: usize,
    output: &mut Matrix,
) {
    let (layout, heads) = (batch.layout(), cache.shape.heads);
    assert_eq!((queries.rows(), queries.precision), (layout.query_rows(which), cache.shape.precision));
    assert!(queries.columns() >= heads.query_width() && output.precision == queries.precision);
    output.reshape(queries.rows(), heads.query_width());

    let launch = |kernel, grid, works: List, more: &[&dyn Argument]| {
        let shared: [&dyn Argument; 6] = [
            &queries.argument(),
            &output.argument(),
            &HeadCounts::from(heads),
            &works.address,
            &layout.pages.address,
            &cache.layer(layer, batch),
        ];
        // SAFETY: the matrices have the rows that the works name, the pages are within the cache, and the splits'
        // buffers are sized for their own grids.
        unsafe { queue.launch(&cache.kernel(kernel), grid, &[&shared, more].concat()) };
    };
    let singles = if which == Queries::EveryToken { layout.singles } else { layout.ends };
    if singles.len > 0 {
        let (grid, wanted) = cache.splits.plan(singles.len);
        let (partials, arrivals) = (cache.splits.partials.address, cache.splits.arrivals.address);
        launch("decode_attention", grid, singles, &[&wanted, &partials, &arrivals]);
    }
    if which == Queries::EveryToken && layout.tiles.len > 0 {
        launch("prefill_attention", tiled(layout.tiles, heads), layout.tiles, &[]);
    }
}

pub fn full(
    queue: &Queue,
    batch: &Batch,
    (queries, which): (&Matrix, Queries),
    keys_values: &Matrix,
    heads: Heads,
    output: &mut Matrix,
) {
    let (layout, precision) = (batch.layout(), output.precision);
    assert_eq!((queries.rows(), queries.columns()), (layout.query_rows(which), heads.query_width()));
    assert_eq!((keys_values.rows(), keys_values.columns()), (layout.rows(), 2 * heads.key_width()));
    assert_eq!((queries.precision, keys_values.precision, batch.bounds.pages), (precision, precision, 0));
    output.reshape(queries.rows(), heads.query_width());
    let works = if which == Queries::EveryToken { layout.tiles } else { layout.ends };
    // SAFETY: the matrices have the rows that the works name.
    unsafe {
        queue.launch(
            &format!("encoder_attention_{precision}_{}", heads.size),
            tiled(works, heads),
            &[
                &queries.argument(),
                &output.argument(),
                &HeadCounts::from(heads),
                &works.address,
                &keys_values.argument(),
            ],
        );
    }
}

fn tiled(works: List, heads: Heads) -> Grid {
    Grid { blocks: [works.len, heads.query, 1], threads: TILE_THREADS }
}
