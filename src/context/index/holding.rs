//! This node's copy of one generation, as its follower keeps it: the texts in the store, and the rest on a shelf too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use fatwood_storage::batch::Record;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::corpus::{Demand, Hit, Label};
use super::linker::{Linker, Linking};
use super::shelf::{Census, Misfit, SCAN_MAX, Shelf};
use super::terms::Passage;
use super::vector::Vector;
use crate::cluster::catalog::{Catalog, Generation, Index, PartitionId};
use crate::context::document::{Attribute, Document, Filing, Rival, Rivals};
use crate::context::follow::{Assignment, Fold, Ground};
use crate::context::store::{Fault, Space, Store};

/// A [`Card`] for each [`Filing`] that has a document.
const CARDS: Space = Space(1);
/// A [`Leaf`] for each passage, under its filing and its number.
const LEAVES: Space = Space(2);
/// The topic is kept forever, so nothing expires.
const NOTHING: Space = Space(3);
/// The [`Rivals`] of each document's key. Only the winner is on the shelf.
const RIVALS: Space = Space(4);

pub struct Holding {
    shelf: Arc<Shelf>,
    linking: Linking,
    has_warned: bool,
}

#[derive(Serialize, Deserialize)]
struct Card {
    tenant: Option<String>,
    /// JSON, since only that can tell its values' types.
    metadata: String,
    vectors: Vec<Bytes>,
}

#[derive(Serialize, Deserialize)]
struct Leaf {
    text: String,
    metadata: String,
}

impl Fold for Holding {
    const KIND: &'static str = "index";
    const FORMAT: u32 = 2;
    const SWEPT: Space = NOTHING;
    /// The generation's number.
    type Terms = u32;
    type Figures = Arc<Mutex<Census>>;

    fn wanted(catalog: &Catalog) -> Vec<Assignment<u32>> {
        let assign = |index: &Index, generation: &Generation| {
            let topics = vec![catalog.topics.get(&generation.vectors)?.id];
            Some(Assignment {
                id: generation.id.to_string(),
                name: index.name.clone(),
                topics,
                terms: generation.number,
            })
        };
        catalog.indexes.values().flat_map(|index| index.generations().filter_map(move |it| assign(index, it))).collect()
    }

    fn open(_: &Assignment<u32>, _: &Ground, store: &Store) -> Result<Holding, Fault> {
        let shelf = Arc::new(Shelf::new(SCAN_MAX));
        store.each(RIVALS, |key, rivals| {
            let key = str::from_utf8(key).map_err(|_| Fault::Damaged("a document's key is not text"))?;
            let fits = shelve(&shelf, store, key, &postcard::from_bytes(rivals)?)?;
            fits.then_some(()).ok_or(Fault::Damaged("a document does not fit the others"))
        })?;
        let linking = Linking::start(Linker::new(shelf.clone(), store.folder()))?;
        Ok(Holding { shelf, linking, has_warned: false })
    }

    /// A record that cannot be used removes its key's document, which is no longer the latest.
    fn apply(&mut self, store: &mut Store, _: PartitionId, record: &Record) -> Result<(), Fault> {
        let Some(filing @ Filing { key, partition }) = record.key.as_deref().and_then(Filing::decode) else {
            return Ok(());
        };
        let document = record.value.as_deref().and_then(|value| {
            let document = Document::decode(value).ok()?;
            let vectors = document.chunks.iter().map(|chunk| Vector::new(&chunk.vector)).collect::<Option<Vec<_>>>()?;
            Some((document, vectors))
        });
        let is_unreadable = record.value.is_some() && document.is_none();
        let mut rivals = rivals_of(store, key)?;
        rivals.take(partition).into_iter().for_each(|former| discard(store, key, former));
        if let Some((document, vectors)) = document {
            rivals.add(Rival { partition, timestamp: document.timestamp, chunks: vectors.len() as u32 });
            keep(store, filing, document, &vectors)?;
        }
        let fits = shelve(&self.shelf, store, key, &rivals)?;
        if (is_unreadable || !fits) && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("leaving out documents whose vectors this index cannot use, from {}", record.offset.0);
        }
        // A start must find only winners that fit.
        if let Some(misfit) = rivals.winner().filter(|_| !fits).and_then(|winner| rivals.take(winner)) {
            discard(store, key, misfit);
            rivals.add(Rival { chunks: 0, ..misfit });
        }
        if rivals.is_empty() {
            store.remove(RIVALS, key.as_bytes());
            return Ok(());
        }
        store.save(RIVALS, key.as_bytes(), &rivals)
    }

    fn sweep(&mut self, _: &mut Store, _: &[u8]) -> Result<(), Fault> {
        Ok(())
    }

    fn finish(&mut self, _: &mut Store) -> Result<(), Fault> {
        self.linking.nudge();
        Ok(())
    }

    fn close(&mut self, _: &mut Store) -> Result<(), Fault> {
        self.linking.stop().iter_mut().for_each(|linker| linker.save(usize::MAX));
        Ok(())
    }

    fn figures(&self) -> Arc<Mutex<Census>> {
        self.shelf.census.clone()
    }
}

impl Holding {
    pub fn documents(&self) -> usize {
        self.shelf.census.lock().documents
    }

    /// Also gives whether they are exactly the nearest.
    pub fn nearest(
        &self,
        store: &Store,
        query: &Vector,
        demands: &[Demand],
        top: usize,
        exact: bool,
    ) -> Result<Result<(Vec<Passage>, bool), Misfit>, Fault> {
        let nearest = match self.shelf.nearest(query, demands, top, exact) {
            Ok(nearest) => nearest,
            Err(misfit) => return Ok(Err(misfit)),
        };
        let passage = |Hit { key, chunk, score }| -> Result<Passage, Fault> {
            let partition =
                self.shelf.corpus.read().partition_of(&key).ok_or(Fault::Damaged("a document is missing"))?;
            let leaf = store.load::<Leaf>(LEAVES, &leaf_key(Filing { key: &key, partition }, chunk))?;
            let Leaf { text, metadata } = leaf.ok_or(Fault::Damaged("a passage's text is missing"))?;
            Ok(Passage { key: key.to_string(), chunk, text, score, metadata: parse(&metadata)? })
        };
        Ok(Ok((nearest.hits.into_iter().map(passage).collect::<Result<_, _>>()?, nearest.is_exact)))
    }
}

fn rivals_of(store: &Store, key: &str) -> Result<Rivals, Fault> {
    Ok(store.load(RIVALS, key.as_bytes())?.unwrap_or_default())
}

fn keep(store: &mut Store, filing: Filing, document: Document, vectors: &[Vector]) -> Result<(), Fault> {
    if document.chunks.is_empty() {
        return Ok(());
    }
    let metadata = serde_json::to_string(&document.metadata).expect("its keys are strings");
    for (number, chunk) in (0..).zip(document.chunks) {
        store.save(LEAVES, &leaf_key(filing, number), &Leaf { text: chunk.text, metadata: metadata.clone() })?;
    }
    let vectors = vectors.iter().map(|vector| vector.to_bytes().into()).collect();
    store.save(CARDS, &filing.encode(), &Card { tenant: document.tenant, metadata, vectors })
}

fn discard(store: &mut Store, key: &str, Rival { partition, chunks, .. }: Rival) {
    let filing = Filing { key, partition };
    (0..chunks).for_each(|chunk| store.remove(LEAVES, &leaf_key(filing, chunk)));
    store.remove(CARDS, &filing.encode());
}

/// Puts the winner in place of what the shelf has under the key. False if its vectors are not as long as the others.
fn shelve(shelf: &Shelf, store: &Store, key: &str, rivals: &Rivals) -> Result<bool, Fault> {
    let load = |partition| -> Result<_, Fault> {
        let card = store.load::<Card>(CARDS, &Filing { key, partition }.encode())?;
        let Card { tenant, metadata, vectors } = card.ok_or(Fault::Damaged("a document is missing"))?;
        Ok((labels(tenant, &parse(&metadata)?), Vec::from_iter(vectors.iter().map(|bytes| Vector::from_bytes(bytes)))))
    };
    let winner = rivals.winner().map(load).transpose()?;
    Ok(shelf.change(|corpus| {
        corpus.remove(key);
        let fits = winner.is_none_or(|(labels, vectors)| corpus.add(key, labels, &vectors));
        corpus.note_partition(key, rivals.winner().unwrap_or_default());
        fits
    }))
}

fn leaf_key(filing: Filing, chunk: u32) -> Vec<u8> {
    [&filing.encode()[..], &chunk.to_be_bytes()].concat()
}

fn parse(metadata: &str) -> Result<BTreeMap<String, Attribute>, Fault> {
    serde_json::from_str(metadata).map_err(|_| Fault::Damaged("a document's metadata cannot be read"))
}

fn labels(tenant: Option<String>, metadata: &BTreeMap<String, Attribute>) -> BTreeSet<Label> {
    let fields = metadata
        .iter()
        .flat_map(|(field, attribute)| attribute.items().iter().map(|item| Label::Field(field.clone(), item.clone())));
    fields.chain(tenant.map(Label::Tenant)).collect()
}
