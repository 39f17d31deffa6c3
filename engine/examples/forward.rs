//! Times a model's forward pass alone, with no tokenizer or scheduler, for work on the kernels.
//!
//! ```text
//! cargo run --release --example forward -- FOLDER f32|bf16 THREADS SEQUENCESxTOKENS[+CACHED]... [-- ADAPTER...]
//! ```
//!
//! `96x1+80` is a decode step of 96 sequences that have 80 tokens each, and `32x22` is 32 texts of 22 tokens. With
//! the folders of adapters, each step is also timed with its sequences divided among them.

use std::env;
use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use fatwood_engine::adapter::Adapter;
use fatwood_engine::backend::cpu::Cpu;
use fatwood_engine::backend::{CacheBudget, Fitted};
use fatwood_engine::models::{self, Network, Span};
use fatwood_engine::types::{PAGE_TOKENS, PageId, TokenId};

const USAGE: &str = "usage: forward FOLDER f32|bf16 THREADS SEQUENCESxTOKENS[+CACHED]... [-- ADAPTER...]";
const TIME_PER_SHAPE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Shape {
    sequences: usize,
    tokens: usize,
    cached: usize,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let mut halves = arguments.splitn(2, |argument| argument == "--");
    let Some([folder, precision, threads, shapes @ ..]) = halves.next() else { return Err(USAGE.into()) };
    let cpu = Cpu::new(threads.parse()?)?;
    let precision = serde_json::from_value(precision.as_str().into())?;
    let start = Instant::now();
    let mut network = models::load(&cpu, Path::new(folder), precision, &CacheBudget::default())?;
    println!("{}, {precision}, loaded in {:.2?}", cpu.describe(), start.elapsed());
    let fit = |folder| network.fitter()(&Adapter::read(Path::new(folder))?);
    let adapters = halves.flatten().map(fit).collect::<Result<Vec<_>, _>>()?;

    for text in shapes {
        let shape = parse_shape(text).ok_or(USAGE)?;
        for (mut times, name) in time_steps(&mut network, shape, &adapters).into_iter().zip([text, "adapted"]) {
            times.sort();
            let (best, median) = (times[0], times[times.len() / 2]);
            let rate = (shape.sequences * shape.tokens) as f64 / best.as_secs_f64();
            println!("{name:>12}: best {best:.2?} ({rate:.0} tokens/s), median {median:.2?}");
        }
    }
    Ok(())
}

fn parse_shape(text: &str) -> Option<Shape> {
    let (sequences, lengths) = text.split_once('x')?;
    let (tokens, cached) = lengths.split_once('+').unwrap_or((lengths, "0"));
    Some(Shape { sequences: sequences.parse().ok()?, tokens: tokens.parse().ok()?, cached: cached.parse().ok()? })
}

/// Repeats one step, and returns how long each took: on the base, and by turns with any adapters.
fn time_steps(network: &mut Network, shape: Shape, adapters: &[Fitted]) -> Vec<Vec<Duration>> {
    let Shape { sequences, tokens, cached } = shape;
    let ids: Vec<_> = (0..sequences * tokens).map(|index| TokenId((index * 7919 % 20_000) as u32)).collect();
    let pages_each = if network.pages() == 0 { 0 } else { (cached + tokens).div_ceil(PAGE_TOKENS) };
    let pages: Vec<_> = (0..(sequences * pages_each) as u32).map(PageId).collect();
    let span = |index: usize, adapter| {
        let whole = Span::whole(&ids[index * tokens..][..tokens], &pages[index * pages_each..][..pages_each]);
        Span { position: cached, adapter, ..whole }
    };
    let mut steps = vec![Vec::from_iter((0..sequences).map(|index| span(index, None)))];
    if !adapters.is_empty() {
        steps.push((0..sequences).map(|index| span(index, adapters.get(index * adapters.len() / sequences))).collect());
    }

    let mut times = vec![Vec::new(); steps.len()];
    while times[0].len() < 3 || times[0].iter().sum::<Duration>() < TIME_PER_SHAPE {
        for (spans, times) in steps.iter().zip(&mut times) {
            let start = Instant::now();
            match network {
                Network::Decoder(decoder) => _ = decoder.forward(spans).wait(),
                Network::Encoder(encoder) => _ = encoder.encode(spans).wait(),
            }
            times.push(start.elapsed());
        }
    }
    times
}
