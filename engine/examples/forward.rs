//! Times a model's forward pass alone, with no tokenizer or scheduler, for work on the kernels.
//!
//! ```text
//! cargo run --release --example forward -- FOLDER f32|bf16 THREADS SEQUENCESxTOKENS[+CACHED]...
//! ```
//!
//! `96x1+80` is a decode step of 96 sequences that have 80 tokens each, and `32x22` is 32 texts of 22 tokens.

use std::env;
use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use fatwood_engine::backend::CacheBudget;
use fatwood_engine::backend::cpu::Cpu;
use fatwood_engine::models::{self, Network, Span};
use fatwood_engine::types::{PAGE_TOKENS, PageId, TokenId};

const USAGE: &str = "usage: forward FOLDER f32|bf16 THREADS SEQUENCESxTOKENS[+CACHED]...";
const TIME_PER_SHAPE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Shape {
    sequences: usize,
    tokens: usize,
    cached: usize,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [folder, precision, threads, shapes @ ..] = arguments.as_slice() else { return Err(USAGE.into()) };
    let cpu = Cpu::new(threads.parse()?)?;
    let precision = serde_json::from_value(precision.as_str().into())?;
    let start = Instant::now();
    let mut network = models::load(&cpu, Path::new(folder), precision, &CacheBudget::default())?;
    println!("{}, {precision}, loaded in {:.2?}", cpu.describe(), start.elapsed());

    for text in shapes {
        let shape = parse_shape(text).ok_or(USAGE)?;
        let times = time_steps(&mut network, shape);
        let (best, median) = (times[0], times[times.len() / 2]);
        let rate = (shape.sequences * shape.tokens) as f64 / best.as_secs_f64();
        println!("{text:>12}: best {best:.2?} ({rate:.0} tokens/s), median {median:.2?}");
    }
    Ok(())
}

fn parse_shape(text: &str) -> Option<Shape> {
    let (sequences, lengths) = text.split_once('x')?;
    let (tokens, cached) = lengths.split_once('+').unwrap_or((lengths, "0"));
    Some(Shape { sequences: sequences.parse().ok()?, tokens: tokens.parse().ok()?, cached: cached.parse().ok()? })
}

/// Repeats one step, and returns how long each took, shortest first.
fn time_steps(network: &mut Network, Shape { sequences, tokens, cached }: Shape) -> Vec<Duration> {
    let ids: Vec<_> = (0..sequences * tokens).map(|index| TokenId((index * 7919 % 20_000) as u32)).collect();
    let pages_each = (cached + tokens).div_ceil(PAGE_TOKENS);
    let pages: Vec<_> = (0..(sequences * pages_each) as u32).map(PageId).collect();
    let texts: Vec<_> = ids.chunks(tokens).collect();
    let span = |(&tokens, pages)| Span { position: cached, ..Span::whole(tokens, pages) };
    let spans: Vec<_> = texts.iter().zip(pages.chunks(pages_each)).map(span).collect();

    let mut times = Vec::new();
    while times.len() < 3 || times.iter().sum::<Duration>() < TIME_PER_SHAPE {
        let start = Instant::now();
        match network {
            Network::Decoder(decoder) => _ = decoder.forward(&spans).wait(),
            Network::Encoder(encoder) => _ = encoder.forward(&texts).wait(),
        }
        times.push(start.elapsed());
    }
    times.sort();
    times
}
