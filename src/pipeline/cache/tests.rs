use std::collections::HashMap;
use std::fs;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use fatwood_engine::{FinishReason, Output, Response};
use futures::FutureExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use uuid::Uuid;

use super::shelf::{BYTES_PER_ENTRY, Shelf};
use super::sketch::Vector;
use super::volume::{BODY_BYTES_MAX, Parcel, Volume};
use super::*;
use crate::cluster::catalog::PipelineId;
use crate::partition::Usage;

const PIPELINE: PipelineId = PipelineId(Uuid::from_u128(1));
const HOUR: Duration = Duration::from_secs(3600);
const HOUR_MS: i64 = 3_600_000;
const LIMIT: u64 = CACHE_SIZE_MIN.0;

fn key(number: u32) -> Key {
    Key { pipeline: PIPELINE, digest: Sha256::digest(number.to_le_bytes()).into() }
}

fn hourly() -> Ttls {
    [(PIPELINE, HOUR)].into()
}

fn open(folder: &TempDir, limit: u64) -> (Shelf, Metrics) {
    let metrics = Metrics::default();
    (Shelf::open(folder.path(), limit, metrics.clone()).unwrap(), metrics)
}

fn files(folder: &Path) -> Vec<std::path::PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn answer(text: &str) -> Answer {
    let output = Output::text(text, FinishReason::Length);
    let response = Response {
        output,
        prompt_tokens: 3,
        started: Instant::now(),
        first_token: Instant::now(),
        log_probability: None,
    };
    Answer { response, others: Vec::new(), completion_tokens: 2 }
}

/// With a piece that points at each of these angles.
fn sketch(scope: u8, degrees: &[f32]) -> Sketch {
    let vector = |angle: &f32| Vector::of("", &[angle.to_radians().cos(), angle.to_radians().sin()]).unwrap();
    Sketch::new([scope; 32], degrees.iter().map(vector).collect())
}

/// On a disk of 1,000 bytes, of which a tenth is the log's reserve.
fn start(folder: &Path, free_bytes: Arc<Mutex<u64>>) -> (Cache, Metrics) {
    let metrics = Metrics::default();
    let conditions =
        move || Conditions { ttls: hourly(), disk: Usage { free_bytes: *free_bytes.lock(), total_bytes: 1000 } };
    let cache = Cache::at(folder, LIMIT, conditions, metrics.clone());
    cache.keeper.wake();
    (cache, metrics)
}

fn roomy() -> Arc<Mutex<u64>> {
    Arc::new(Mutex::new(1000))
}

/// Whether it was a hit, which must be right. A miss is filled.
async fn ask(cache: &Cache, number: u32) -> bool {
    let expected = answer(&format!("{number} ").repeat(number as usize));
    match cache.look_up(key(number), HOUR, 0).await {
        Found::Hit(found) => assert_eq!(entry::encode(&found.answer), entry::encode(&expected)),
        Found::Miss(vacancy) => return vacancy.fill(&expected).map(|()| false).await,
    }
    true
}

#[test]
fn the_files_stay_within_the_limit_and_keep_what_is_used() {
    let (folder, mut random) = (TempDir::new().unwrap(), StdRng::seed_from_u64(1));
    let (mut shelf, metrics) = open(&folder, LIMIT);
    let mut stored = HashMap::from([(0, vec![7; 2000])]);
    shelf.put(&key(0), stored[&0].clone(), None, 0).unwrap();
    for round in 0..1500 {
        let (number, length) = (random.random_range(1..1000), random.random_range(0..8000));
        stored.insert(number, vec![round as u8; length]);
        shelf.put(&key(number), stored[&number].clone(), None, 0).unwrap();
        assert_eq!(shelf.get(&key(0), HOUR, 0).unwrap().as_ref(), stored.get(&0));
        let other = random.random_range(1..1000);
        assert!(shelf.get(&key(other), HOUR, 0).unwrap().is_none_or(|body| body == stored[&other]));
    }
    drop(shelf);
    assert!(metrics.evicted.get() > 0);
    assert!(files(folder.path()).iter().map(|file| fs::metadata(file).unwrap().len()).sum::<u64>() <= LIMIT);

    let (mut shelf, _) = open(&folder, 1);
    shelf.tidy(&hourly(), false, 0).unwrap();
    assert!(shelf.is_empty());
}

#[test]
fn entries_are_bounded_in_number_and_in_size() {
    let folder = TempDir::new().unwrap();
    let (mut shelf, metrics) = open(&folder, LIMIT);
    let entries_max = LIMIT / BYTES_PER_ENTRY;
    (0..entries_max as u32 + 10).for_each(|number| shelf.put(&key(number), Vec::new(), None, 0).unwrap());
    shelf.tidy(&hourly(), false, 0).unwrap();
    assert!((1..=entries_max as i64).contains(&metrics.entries.get()));
    assert_eq!(metrics.entries.get() as u64 + metrics.evicted.get(), entries_max + 10);
    for (length, is_kept) in [(BODY_BYTES_MAX + 1, false), (BODY_BYTES_MAX, true)] {
        shelf.put(&key(u32::MAX), vec![1; length], None, 0).unwrap();
        assert_eq!(shelf.get(&key(u32::MAX), HOUR, 0).unwrap().is_some(), is_kept);
    }
}

#[test]
fn an_entry_expires_however_often_it_is_used_and_then_leaves_the_disk() {
    let folder = TempDir::new().unwrap();
    let (mut shelf, metrics) = open(&folder, LIMIT);
    shelf.tidy(&hourly(), false, 0).unwrap();
    shelf.put(&key(0), vec![0], None, 0).unwrap();
    shelf.put(&key(1), vec![1], None, 10).unwrap();
    shelf.put(&key(2), vec![2], None, HOUR_MS).unwrap();
    let found = [9, 10, HOUR_MS + 9, HOUR_MS + 10].map(|now_ms| shelf.get(&key(1), HOUR, now_ms).unwrap().is_some());
    assert_eq!(found, [false, true, true, false]);
    assert_eq!(shelf.get(&key(2), Duration::from_millis(5), HOUR_MS + 5).unwrap(), None);

    drop(shelf);
    let mut shelf = Shelf::open(folder.path(), LIMIT, metrics.clone()).unwrap();
    let other = Ttls::from([(PipelineId::random(), HOUR)]);
    for (ttls, now_ms, entries) in [(hourly(), HOUR_MS, 4), (hourly(), HOUR_MS + 10, 2), (other, HOUR_MS + 10, 0)] {
        shelf.tidy(&ttls, false, now_ms).unwrap();
        assert_eq!(metrics.entries.get(), entries);
    }
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn the_nearest_fresh_question_of_a_scope_is_found_if_every_piece_is_near_enough() {
    let folder = TempDir::new().unwrap();
    let (mut shelf, _) = open(&folder, LIMIT);
    for (number, scope, degrees) in [(0, 0, [0.0, 0.0]), (1, 0, [10.0, 0.0]), (2, 1, [3.0, 0.0])] {
        shelf.put(&key(number), vec![number as u8], Some(sketch(scope, &degrees)), i64::from(number)).unwrap();
    }
    drop(shelf);
    let (mut shelf, _) = open(&folder, LIMIT);
    for (scope, degrees, now_ms, expected) in [
        (0, [3.0, 0.0], 5, Some(0)),
        (0, [7.0, 0.0], 5, Some(1)),
        (0, [3.0, 0.0], HOUR_MS, Some(1)),
        (0, [3.0, 0.0], HOUR_MS + 1, None),
        (0, [0.0, 20.0], 5, None),
        (2, [3.0, 0.0], 5, None),
    ] {
        let found = shelf.get_similar(PIPELINE, &sketch(scope, &degrees), 0.97, HOUR, now_ms).unwrap();
        assert_eq!(found.map(|(body, _)| body[0]), expected, "for {degrees:?} at {now_ms}");
    }
}

#[test]
fn sketches_stay_within_their_share_and_one_that_is_used_outlives_its_volume() {
    let folder = TempDir::new().unwrap();
    let (mut shelf, metrics) = open(&folder, LIMIT);
    let wide = Sketch::new([1; 32], vec![Vector::of("", &[1.0; 1024]).unwrap(); 8]);
    shelf.put(&key(0), vec![7], Some(sketch(0, &[0.0])), 0).unwrap();
    for number in 1..500 {
        shelf.put(&key(number), Vec::new(), Some(wide.clone()), 0).unwrap();
        assert_eq!(shelf.get_similar(PIPELINE, &sketch(0, &[0.0]), 1.0, HOUR, 0).unwrap(), Some((vec![7], 1.0)));
        shelf.tidy(&hourly(), false, 0).unwrap();
        assert!((1..LIMIT / 4 + (20 << 10)).contains(&(metrics.vector_bytes.get() as u64)));
    }
    assert!(metrics.evicted.get() > 0);
}

#[test]
fn an_entry_with_a_wrong_or_missing_piece_is_a_miss() {
    let folder = TempDir::new().unwrap();
    let (mut volume, parcel) = (Volume::open(folder.path()).unwrap(), Parcel { stored_ms: 5, body: vec![1; 1200] });
    for number in 0..3 {
        for piece in [None, Some(&[][..]), Some(&[2; 512]), Some(&[0xff; 512])] {
            volume.put(&key(0), &parcel, None).unwrap();
            assert_eq!(volume.get(&key(0)).unwrap().as_ref(), Some(&parcel));
            volume.set_piece(&key(0), number, piece);
            assert_eq!(volume.get(&key(0)).unwrap(), None);
        }
    }
}

#[tokio::test]
async fn damaged_files_give_no_wrong_answer_and_the_cache_works_again() {
    let mut lost = 0;
    for seed in 0..12 {
        let (folder, mut random) = (TempDir::new().unwrap(), StdRng::seed_from_u64(seed));
        // The second start leaves a snapshot.
        for numbers in [0..150, 100..250] {
            let (cache, _) = start(folder.path(), roomy());
            for number in numbers {
                ask(&cache, number).await;
            }
            cache.close().await;
        }
        let mut files = files(folder.path());
        files.retain(|file| fs::metadata(file).unwrap().len() > 0);
        files.sort();
        let file = &files[seed as usize % files.len()];
        let mut bytes = fs::read(file).unwrap();
        let place = random.random_range(0..bytes.len().min(200_000));
        match seed / 3 {
            0 => bytes[place] ^= 1,
            1 => bytes.truncate(place),
            2 => random.fill(&mut bytes[place..]),
            _ => bytes.fill(0),
        }
        fs::write(file, bytes).unwrap();

        let (cache, _) = start(folder.path(), roomy());
        for number in 0..250 {
            lost += u32::from(!ask(&cache, number).await);
        }
        ask(&cache, 250).await;
        ask(&cache, 250).await;
        assert!(ask(&cache, 250).await, "with seed {seed}");
        cache.close().await;
    }
    assert!(lost > 0, "no damage was met");
}

#[tokio::test]
async fn a_short_disk_stops_the_cache_growing_and_a_full_one_empties_it() {
    let (folder, free_bytes) = (TempDir::new().unwrap(), roomy());
    let (cache, _) = start(folder.path(), free_bytes.clone());
    assert_eq!([ask(&cache, 1).await, ask(&cache, 1).await], [false, true]);
    cache.close().await;
    for (free, expected) in [(199, [true, false, false]), (99, [false; 3]), (200, [false, false, true])] {
        *free_bytes.lock() = free;
        let (cache, metrics) = start(folder.path(), free_bytes.clone());
        assert_eq!([ask(&cache, 1).await, ask(&cache, 2).await, ask(&cache, 2).await], expected, "with {free} free");
        cache.close().await;
        assert_eq!(metrics.resets.get(), 0);
    }
}

#[tokio::test]
async fn equal_requests_wait_for_the_first_unless_it_fails_or_has_another_priority() {
    let folder = TempDir::new().unwrap();
    let (cache, _) = start(folder.path(), roomy());
    for succeeds in [false, true] {
        let Found::Miss(first) = cache.look_up(key(0), HOUR, 0).await else { panic!("nothing was stored") };
        let [mut second, mut third] = [pin!(cache.look_up(key(0), HOUR, 0)), pin!(cache.look_up(key(0), HOUR, 0))];
        assert!(second.as_mut().now_or_never().is_none() && third.as_mut().now_or_never().is_none());
        assert!(matches!(cache.look_up(key(0), HOUR, 1).await, Found::Miss(_)));
        // Too long to be stored, so it can only have been handed over.
        match succeeds {
            true => first.fill(&answer(&"a".repeat(BODY_BYTES_MAX))).await,
            false => drop(first),
        }
        assert_eq!([second.await, third.await].map(|found| matches!(found, Found::Hit(_))), [succeeds; 2]);
    }
    assert!(cache.flights.lock().is_empty());
}
