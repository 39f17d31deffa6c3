//! Records in, real models, records out.

mod bad_records;
pub mod cache;
mod edits;
mod examples;
mod limits;
mod pausing;
mod quarantine;
mod redrive;
mod results;
mod service;
mod shaping;
pub mod streaming;
mod structured;
mod swaps;

pub const CHAT: &str = "models.chat.source = 'HuggingFaceTB/SmolLM2-135M-Instruct'\n";
pub const SENTIMENT: &str = "models.sentiment.source = 'distilbert/distilbert-base-uncased-finetuned-sst-2-english'\n";
pub const EMBEDDER: &str = "models.embedder.source = 'sentence-transformers/all-MiniLM-L6-v2'\n";
pub const INDEX: &str =
    "pipelines.index = { input = 'notes', output = 'vectors', model = 'embedder', format = 'text' }\n";

/// The input offsets that these results answer, in their order.
fn sources(results: &[crate::support::records::Stored]) -> Vec<i64> {
    results.iter().map(|result| result.json()["source"]["offset"].as_i64().unwrap()).collect()
}
