//! A shelf and its linker, against a plain list of documents.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::corpus::{Demand, Hit, Label, VectorId};
use super::graph::{Graph, GraphError};
use super::linker::Linker;
use super::shelf::{Misfit, Nearest, Shelf};
use super::vector::{Nearness, Vector};
use crate::context::document::Scalar;

const DIMENSIONS: usize = 12;
const SCAN_MAX: usize = 20;

struct World {
    random: StdRng,
    documents: BTreeMap<String, (BTreeSet<Label>, Vec<Vector>)>,
    shelf: Arc<Shelf>,
    linker: Linker,
    folder: TempDir,
}

impl World {
    fn new(seed: u64) -> World {
        let (shelf, folder) = (Arc::new(Shelf::new(SCAN_MAX)), tempfile::tempdir().unwrap());
        let linker = Linker::new(shelf.clone(), folder.path());
        World { random: StdRng::seed_from_u64(seed), documents: BTreeMap::new(), shelf, linker, folder }
    }

    fn vector(&mut self) -> Vector {
        Vector::new(&[(); DIMENSIONS].map(|()| self.random.random_range(-1.0..1.0))).unwrap()
    }

    fn tenant(&mut self) -> Label {
        Label::Tenant(["big", "big", "big", "big", "big", "small"].choose(&mut self.random).unwrap().to_string())
    }

    fn tags(&mut self) -> Vec<Label> {
        let tags = (0..4).filter(|_| self.random.random_bool(0.6));
        tags.map(|tag| Label::Field("tag".to_owned(), Scalar::Integer(tag))).collect()
    }

    /// Some keep a vector that the key had, and some have one that others have too.
    fn put(&mut self, key: usize) {
        let (key, common) = (format!("key-{key}"), Vector::new(&[1.0; DIMENSIONS]).unwrap());
        let former = self.documents.get(&key).map(|(_, vectors)| vectors[0].clone());
        let vectors =
            Vec::from_iter((0..self.random.random_range(1..4)).map(|_| match self.random.random_range(0..30) {
                0 => common.clone(),
                1..5 => former.clone().unwrap_or_else(|| self.vector()),
                _ => self.vector(),
            }));
        let labels = BTreeSet::from_iter(self.tags().into_iter().chain([self.tenant()]));
        self.shelf.change(|corpus| {
            corpus.remove(&key);
            assert!(corpus.add(&key, labels.clone(), &vectors));
        });
        self.documents.insert(key, (labels, vectors));
    }

    fn remove(&mut self, key: usize) {
        let key = format!("key-{key}");
        let former = self.documents.remove(&key).map_or(0, |(_, vectors)| vectors.len());
        assert_eq!(self.shelf.change(|corpus| corpus.remove(&key)), former);
    }

    /// The documents come back in another order, beside whichever graph was saved last.
    fn restart(&mut self) {
        self.shelf = Arc::new(Shelf::new(SCAN_MAX));
        for (key, (labels, vectors)) in self.documents.iter().rev() {
            assert!(self.shelf.change(|corpus| corpus.add(key, labels.clone(), vectors)));
        }
        self.linker = Linker::new(self.shelf.clone(), self.folder.path());
        self.linker.restore();
    }

    fn settle(&mut self) {
        while self.linker.step().unwrap() {}
        let corpus = self.shelf.corpus.read();
        if let Some(graph) = &*self.shelf.graph.read() {
            assert_eq!(*graph.ids(), corpus.slots().map(|slot| corpus.id_of(slot)).collect());
        }
        assert_eq!(self.shelf.census.lock().unlinked, 0);
    }

    /// Every passage that meets the demands, the best first.
    fn ranking(&self, query: &Vector, demands: &[Demand]) -> Vec<Hit> {
        let meets = |labels: &BTreeSet<Label>| demands.iter().all(|demand| demand.iter().any(|it| labels.contains(it)));
        let mut all = Vec::new();
        for (key, (_, vectors)) in self.documents.iter().filter(|(_, (labels, _))| meets(labels)) {
            let measure = |(chunk, it): (u32, &Vector)| (Nearness::of(query.numbers(), it.numbers()), key, chunk);
            all.extend((0..).zip(vectors).map(measure));
        }
        all.sort_by_key(|&(nearness, ..)| std::cmp::Reverse(nearness));
        all.into_iter()
            .map(|(near, key, chunk)| Hit { key: key.as_str().into(), chunk, score: near.cosine() })
            .collect()
    }

    /// Gives how many of the true nearest the graph found, and of how many, if it was used.
    fn search(&mut self) -> (usize, usize) {
        let query = if self.random.random_bool(0.1) { Vector::new(&[1.0; DIMENSIONS]).unwrap() } else { self.vector() };
        let mut demands = vec![vec![self.tenant()], self.tags()];
        demands.retain(|_| self.random.random_bool(0.5));
        let (top, ranking) = (self.random.random_range(1..12), self.ranking(&query, &demands));
        let best = &ranking[..top.min(ranking.len())];
        let exact = self.shelf.nearest(&query, &demands, top, true).unwrap();
        assert_eq!(exact, Nearest { hits: best.to_vec(), is_exact: true });
        let Nearest { hits, is_exact } = self.shelf.nearest(&query, &demands, top, false).unwrap();
        assert!(is_exact || ranking.len() > SCAN_MAX);
        if is_exact {
            assert_eq!(hits, best);
            return (0, 0);
        }
        // So none is repeated, stale, out of order or another's.
        assert_eq!(hits, Vec::from_iter(ranking.iter().filter(|hit| hits.contains(hit)).cloned()));
        assert_eq!(hits.len(), top);
        (hits.iter().filter(|hit| hit.score >= best[top - 1].score).count(), top)
    }
}

#[test]
fn searches_agree_with_a_plain_list_through_updates_removals_and_restarts() {
    let (mut found, mut wanted) = (0, 0);
    for seed in 0..12 {
        let mut world = World::new(seed);
        for turn in 0..900 {
            // It fills, empties and fills again, so that its graph comes and goes.
            let (key, is_ebbing) = (world.random.random_range(0..60), (300..600).contains(&turn));
            match world.random.random_range(0..100) {
                0..60 if is_ebbing => world.remove(key),
                0..50 => world.put(key),
                50..60 => world.remove(key),
                60..75 => _ = world.linker.step().unwrap(),
                75 => world.linker.save(usize::MAX),
                76 => world.restart(),
                77 => world.settle(),
                _ => {
                    let (hits, top) = world.search();
                    (found, wanted) = (found + hits, wanted + top);
                }
            }
        }
        world.settle();
    }
    assert!(wanted > 1000 && found * 100 >= wanted * 98, "{found} of {wanted}");
}

#[test]
fn churn_neither_grows_memory_nor_spoils_recall() {
    let mut world = World::new(1);
    let mut sizes = Vec::new();
    for _ in 0..8 {
        for key in 0..400 {
            world.put(key);
            world.linker.step().unwrap();
        }
        world.settle();
        let graph_bytes = world.shelf.graph.read().as_ref().unwrap().save().unwrap().len();
        sizes.push(graph_bytes + world.shelf.census.lock().corpus_bytes);
    }
    assert!(sizes.iter().all(|&size| size < sizes[0] * 5 / 4), "{sizes:?}");
    let (found, wanted) = (0..100).map(|_| world.search()).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    assert!(wanted > 300 && found * 100 >= wanted * 98, "{found} of {wanted}");
}

#[test]
fn a_crowd_of_equal_passages_takes_one_place_in_the_graph_and_is_found_in_order() {
    let (mut world, footer) = (World::new(5), [Vector::new(&[-1.0; DIMENSIONS]).unwrap()]);
    (0..40).for_each(|key| world.put(key));
    for key in (1000..1500).rev() {
        assert!(world.shelf.change(|corpus| corpus.add(&key.to_string(), BTreeSet::new(), &footer)));
    }
    world.settle();
    assert!(world.shelf.graph.read().as_ref().unwrap().ids().len() < 120);
    let Nearest { hits, is_exact } = world.shelf.nearest(&footer[0], &[], 2, false).unwrap();
    assert_eq!((&*hits[0].key, &*hits[1].key, is_exact), ("1000", "1001", false));
}

#[test]
fn a_saved_graph_spares_the_linking_unless_it_is_damaged() {
    let mut world = World::new(2);
    (0..40).for_each(|key| world.put(key));
    world.settle();
    world.linker.save(usize::MAX);
    world.restart();
    assert_eq!(world.shelf.census.lock().unlinked, 0);

    let path = world.folder.path().join("graph");
    let bytes = fs::read(&path).unwrap();
    for place in (0..bytes.len()).step_by(7) {
        let mut damaged = bytes.clone();
        damaged[place] ^= 0x10;
        assert_eq!(Graph::load(&damaged).err(), Some(GraphError::Unreadable));
        assert_eq!(Graph::load(&bytes[..place]).err(), Some(GraphError::Unreadable));
    }
    fs::write(&path, &bytes[1..]).unwrap();
    world.restart();
    let census = *world.shelf.census.lock();
    assert_eq!(census.unlinked, census.passages);
    assert_eq!(world.search(), (0, 0));
    world.settle();
}

#[test]
fn a_score_is_the_cosine_and_vectors_that_have_none_are_refused() {
    let mut random = StdRng::seed_from_u64(3);
    for (dimensions, scale) in [(1, 1.0), (384, 1e-30), (100, 1e30), (4096, 1.0)] {
        let [one, other] = [(); 2].map(|()| Vec::from_iter((0..dimensions).map(|_| scale * random.random::<f32>())));
        let product = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
        let cosine = product(&one, &other) / (product(&one, &one) * product(&other, &other)).sqrt();
        let [one, other] = [one, other].map(|numbers| Vector::new(&numbers).unwrap());
        assert!((f64::from(Nearness::of(one.numbers(), other.numbers()).cosine()) - cosine).abs() < 1e-4);
        assert_eq!(Vector::from_bytes(&one.to_bytes()), one);
    }
    for numbers in [&[][..], &[0.0, 0.0], &[1.0, f32::NAN], &[f32::INFINITY]] {
        assert_eq!(Vector::new(numbers), None);
    }

    let (mut world, short) = (World::new(4), Vector::new(&[1.0]).unwrap());
    world.put(0);
    assert!(!world.shelf.change(|corpus| corpus.add("short", BTreeSet::new(), std::slice::from_ref(&short))));
    assert_eq!(world.shelf.nearest(&short, &[], 1, false), Err(Misfit(DIMENSIONS)));
    assert_eq!(Graph::new(2).unwrap().add(VectorId(1), &[1]), Err(GraphError::Dimensions));
}
