//! The store against a model, and against damage to its files.

use std::sync::mpsc;
use std::thread;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

const SPACES: [Space; 2] = [Space(1), Space(2)];
const KEYS: usize = 120;

type Model = BTreeMap<(u8, Vec<u8>), Vec<u8>>;

/// Empty, short, and too long to be an address. Some begin with others.
fn key(number: usize) -> Vec<u8> {
    if number.is_multiple_of(3) { vec![0; number] } else { number.to_string().into_bytes() }
}

fn change(store: &mut Store, model: &mut Model, random: &mut StdRng) {
    let (space, key) = (SPACES[random.random_range(0..2)], key(random.random_range(0..KEYS)));
    if random.random_bool(0.2) {
        store.remove(space, &key);
        model.remove(&(space.0, key));
    } else {
        let value = vec![random.random(); [0, 30, 504, 505, 1016, 3000][random.random_range(0..6)]];
        store.put(space, &key, value.clone());
        model.insert((space.0, key), value);
    }
}

fn by_key(store: &Store) -> Result<Model, Fault> {
    let mut found = Model::new();
    for (space, key) in SPACES.into_iter().flat_map(|space| (0..KEYS).map(move |number| (space, key(number)))) {
        found.extend(store.get(space, &key)?.map(|value| ((space.0, key), value)));
    }
    Ok(found)
}

/// Gives what it held after each commit. It is opened again halfway, which makes sled write a snapshot.
fn build(home: &Path, seed: u64) -> Vec<Model> {
    let (mut random, mut history, mut model) = (StdRng::seed_from_u64(seed), Vec::new(), Model::new());
    let mut store = Store::create(home, Pulse::default()).unwrap();
    for round in 0..20 {
        (0..25).for_each(|_| change(&mut store, &mut model, &mut random));
        assert_eq!(by_key(&store).unwrap(), model, "before commit {round}");
        store.commit().unwrap();
        history.push(model.clone());
        if round == 10 {
            store.flush().unwrap();
            drop(store);
            store = Store::open(home, Pulse::default()).unwrap();
        }
    }
    store.flush().unwrap();
    history
}

fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_in(&path));
        } else {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    files
}

#[test]
fn it_holds_what_a_map_would_by_key_in_a_visit_and_in_a_walk() {
    let home = tempfile::tempdir().unwrap();
    let model = build(home.path(), 1).pop().unwrap();
    let mut store = Store::open(home.path(), Pulse::default()).unwrap();
    assert_eq!(by_key(&store).unwrap(), model);

    let (mut visited, mut walked) = (Model::new(), Vec::new());
    for space in SPACES {
        let visit = |key: &[u8], value: &[u8]| {
            assert_eq!(visited.insert((space.0, key.to_vec()), value.to_vec()), None);
            Ok(())
        };
        store.each(space, visit).unwrap();
        let mut walk = Walk::over(space);
        while let keys = store.step(&mut walk, 7).unwrap()
            && !keys.is_empty()
        {
            keys.iter().for_each(|key| store.remove(space, key));
            store.commit().unwrap();
            walked.extend(keys.into_iter().map(|key| (space.0, key)));
        }
    }
    walked.sort();
    assert_eq!((walked, &visited), (Vec::from_iter(model.keys().cloned()), &model));
    // No piece is left behind, only the seal.
    assert_eq!((store.db.len(), store.seal.entries, store.seal.digest), (1, 0, 0));
}

#[test]
fn an_entry_that_is_lost_changed_or_back_from_the_past_is_noticed() {
    let [kept, gone] = [b"kept", b"gone"].map(|key| Address::new(SPACES[0], key));
    let harms: [&dyn Fn(&mut sled::Batch); 5] = [
        &|batch| batch.remove(kept.bytes()),
        &|batch| batch.remove([kept.bytes(), &1u32.to_be_bytes()].concat()),
        &|batch| batch.insert([kept.bytes(), &1u32.to_be_bytes()].concat(), vec![2; 96]),
        &|batch| _ = kept.write(batch, None, Some(b"older")),
        &|batch| _ = gone.write(batch, None, Some(b"deleted")),
    ];
    for (number, harm) in harms.into_iter().enumerate() {
        let (home, mut batch) = (tempfile::tempdir().unwrap(), sled::Batch::default());
        let mut store = Store::create(home.path(), Pulse::default()).unwrap();
        store.put(SPACES[0], b"kept", vec![1; 600]);
        store.commit().unwrap();
        assert!(store.verify().is_ok());
        harm(&mut batch);
        store.db.apply_batch(batch).unwrap();
        assert!(matches!(store.verify(), Err(Fault::Damaged(_))), "harm {number}");
    }
}

#[test]
fn a_store_that_was_being_opened_when_the_process_ended_is_not_opened_again() {
    let home = tempfile::tempdir().unwrap();
    let mut store = Store::create(home.path(), Pulse::default()).unwrap();
    store.commit().unwrap();
    fs::write(store.folder().join(OPENING), []).unwrap();
    drop(store);
    assert!(matches!(Store::open(home.path(), Pulse::default()), Err(Fault::Outdated(_))));
}

/// `FATWOOD_DAMAGE_ROUNDS` asks for more.
#[test]
fn after_any_damage_to_any_file_it_fails_or_is_as_it_was_at_some_commit() {
    let original = tempfile::tempdir().unwrap();
    let history = build(original.path(), 2);
    let files = files_in(original.path());
    assert!(files.len() >= 3, "{:?}", files.keys());
    let rounds = std::env::var("FATWOOD_DAMAGE_ROUNDS").map_or(48, |rounds| rounds.parse().unwrap());
    let mut refusals = 0;
    for (seed, victim) in (0..rounds).zip(files.keys().cycle()) {
        let (mut random, home) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        for (path, bytes) in &files {
            let (copy, mut bytes) = (home.path().join(path.strip_prefix(original.path()).unwrap()), bytes.clone());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            let used = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
            let at = random.random_range(0..=used);
            match random.random_range(0..8) {
                _ if path != victim => {}
                0 => continue,
                1 | 2 => bytes.truncate(at),
                3 => bytes.iter_mut().skip(at).take(4096).for_each(|byte| *byte = 0),
                _ => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
            }
            fs::write(copy, bytes).unwrap();
        }
        let ((sender, outcome), path) = (mpsc::channel(), home.path().to_owned());
        thread::spawn(move || {
            let store = Fault::catch(|| Store::open(&path, Pulse::default()));
            sender.send(store.as_ref().ok().map(|store| (store.seal.commits, by_key(store))))
        });
        // A hang is a fault too.
        match outcome.recv_timeout(HANG).unwrap_or(None) {
            Some((commits, found)) => assert_eq!(found.as_ref(), Ok(&history[commits as usize - 1]), "seed {seed}"),
            None => refusals += 1,
        }
    }
    assert!(refusals > 0);
}

#[tokio::test(flavor = "current_thread")]
async fn a_pulse_that_has_run_out_is_a_hang_and_one_that_beats_is_not() {
    use futures::FutureExt;
    let pulse = Pulse::default();
    let polls = std::iter::repeat_with(|| pulse.stopped().now_or_never());
    assert_eq!(polls.clone().position(|stopped| stopped.is_some()), Some(12));
    pulse.beat();
    assert_eq!(polls.clone().next(), Some(None));
}
