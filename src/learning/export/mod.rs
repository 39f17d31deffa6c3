//! A pipeline's results and feedback as lines of JSON, a piece at a time.
//!
//! A first pass over `<pipeline>.judged` finds the feedback that counts, and a second writes the `rows`. So memory grows
//! with the number of results that have feedback, and never with their size.

mod rows;
mod selection;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use fatwood_storage::batch::Record;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::rows::{Opinion, Rows, Skip};
pub use self::selection::{Format, Prompts, Selection};
use super::feedback::{Desk, Extent, catch_up};
use crate::cluster::catalog::{Catalog, Pipeline};
use crate::manifest::Name;
use crate::partition::orders::FindHeld;
use crate::partition::{Mark, OrderError, Scan};
use crate::record::{Judged, Postmark};

pub struct Export {
    desk: Desk,
    scans: VecDeque<Scan>,
    sieve: Arc<Sieve>,
    summary: Summary,
}

/// Apart from `rows` and the last two, these count results.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    pub rows: u64,
    /// Those that gave rows, by the kind of their prompts. `jsonl` counts neither.
    pub chats: u64,
    pub raw_prompts: u64,
    /// Of another time, version or kind of prompt.
    pub unselected: u64,
    /// Whose feedback has too little for the format, or a score out of bounds.
    pub unsuitable: u64,
    /// Without their request, without a text or a label, or with tools.
    pub incomplete: u64,
    /// Feedback that had not been joined yet.
    pub waiting: u64,
    /// Offsets behind other producers' open transactions, which were not read.
    #[serde(default)]
    pub held_back: u64,
}

type Newest = (Postmark, Option<Box<Opinion>>);

struct Sieve {
    pipeline: Name,
    selection: Selection,
    /// Each is taken out when its result is met. Only `jsonl` has opinions here.
    newest: Mutex<HashMap<String, Newest>>,
}

impl Export {
    pub async fn begin(
        desk: &Desk,
        catalog: &Catalog,
        pipeline: &Pipeline,
        selection: Selection,
    ) -> Result<Export, OrderError> {
        let courier = &desk.courier;
        let waiting = catch_up(courier, catalog, pipeline).await?;
        let judged = Extent::of(courier, catalog, pipeline, None).await?;
        let (newest, scans) = if selection.format == Format::Jsonl {
            let from = selection.from_ms.map_or(Mark::START, Mark::Time);
            let mut scans = Vec::new();
            for topic in catalog.result_topics(pipeline) {
                for output in topic.partitions() {
                    let held = courier.send(output, FindHeld).await?;
                    scans.push(Scan::new(courier, output, from).until(held.end));
                }
            }
            (judged.newest(courier, Opinion::of).await?, scans)
        } else {
            (judged.newest(courier, |_| None).await?, judged.scans(courier))
        };
        let sieve = Arc::new(Sieve { pipeline: pipeline.name.clone(), selection, newest: Mutex::new(newest) });
        Ok(Export {
            desk: desk.clone(),
            scans: scans.into(),
            sieve,
            summary: Summary { waiting, ..Summary::default() },
        })
    }

    /// Whole lines, or perhaps none. `None` at the end. After an error it cannot carry on.
    pub async fn next_lines(&mut self) -> Result<Option<Vec<u8>>, OrderError> {
        while let Some(scan) = self.scans.front_mut() {
            let sieve = self.sieve.clone();
            let Some(sifted) = scan.next(move |record| sieve.sift(&record)).await? else {
                self.summary.held_back += self.scans.pop_front().map_or(0, |scan| scan.held_back());
                continue;
            };
            let (mut lines, before) = (Vec::new(), self.summary.rows);
            for sifted in sifted {
                self.summary.note(&sifted);
                lines.extend(sifted.map(|rows| rows.lines).unwrap_or_default());
            }
            self.desk.exported.inc_by(self.summary.rows - before);
            return Ok(Some(lines));
        }
        Ok(None)
    }

    pub fn summary(self) -> Summary {
        self.summary
    }
}

impl Sieve {
    /// `None` for a record that is not the pipeline's, or that does not count.
    fn sift(&self, record: &Record) -> Option<Result<Rows, Skip>> {
        if self.selection.format == Format::Jsonl {
            let opinion = |id: &str| self.newest.lock().remove(id).and_then(|(_, opinion)| opinion);
            return rows::of_result(record, &self.pipeline, &self.selection, opinion);
        }
        let judged = Judged::read(record)?;
        let mut newest = self.newest.lock();
        newest.get(&judged.id).filter(|(postmark, _)| *postmark == judged.feedback)?;
        // A joiner that was removed and added again has joined it twice.
        newest.remove(&judged.id);
        judged.says_anything().then(|| rows::of_judged(&judged, &self.selection))
    }
}

impl Summary {
    fn note(&mut self, sifted: &Result<Rows, Skip>) {
        match sifted {
            Ok(Rows { count, prompts, .. }) => {
                self.rows += count;
                self.chats += u64::from(*prompts == Some(Prompts::Chat));
                self.raw_prompts += u64::from(*prompts == Some(Prompts::Raw));
            }
            Err(Skip::Unselected) => self.unselected += 1,
            Err(Skip::Unsuitable) => self.unsuitable += 1,
            Err(Skip::Incomplete) => self.incomplete += 1,
        }
    }
}
