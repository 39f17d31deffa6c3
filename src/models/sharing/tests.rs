//! What a node accepts and keeps. The conversations are tested on real processes.

use std::fs;
use std::path::PathBuf;

use super::copies::Place;
use super::take::check;
use super::*;
use crate::models::error::Miss;
use crate::models::folder::{Inventory, Layout};

fn original() -> (PathBuf, Inventory, Edition) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/references/tiny/distilbert-embedder");
    let inventory = Inventory::of(&folder, Layout::Whole).unwrap();
    let edition = Edition::new(&ModelSource::Folder(folder.clone()), Layout::Whole, &inventory.digest());
    (folder, inventory, edition)
}

fn arrive(place: &Place) {
    let (folder, inventory, _) = original();
    fs::create_dir_all(place.partial().join("1_Pooling")).unwrap();
    for item in inventory.files {
        fs::copy(folder.join(&item.name), place.partial().join(&item.name)).unwrap();
    }
}

fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn an_offer_must_have_plain_names_and_a_folders_revision() {
    let (_, inventory, edition) = original();
    check(&edition, &inventory).unwrap();
    for name in ["../a.safetensors", "/a.safetensors", "1_Pooling/../../config.json", "inventory.json", "..", ""] {
        let mut offered = inventory.clone();
        offered.files[0].name = name.to_owned();
        assert!(matches!(check(&edition, &offered), Err(Miss::IllegalName(found)) if found == name));
    }
    let mut offered = inventory;
    offered.files[0].sha256 = "0".repeat(64);
    assert!(matches!(check(&edition, &offered), Err(Miss::Corrupt { .. })));
}

#[test]
fn damage_is_found_on_arrival_and_before_each_use() {
    let (data, (_, inventory, edition)) = (tempfile::tempdir().unwrap(), original());
    let place = Copies::new(data.path()).place(&edition);
    arrive(&place);
    flip_a_bit(&place.partial().join("model.safetensors"));
    assert!(matches!(place.complete(&inventory, false), Err(Miss::Corrupt { .. })));
    assert!(!place.partial().exists() && !place.check());

    arrive(&place);
    place.complete(&inventory, false).unwrap();
    assert!(place.check());
    flip_a_bit(&place.whole().join("model.safetensors"));
    assert!(!place.check() && !place.whole().exists());
}

#[test]
fn a_copy_stays_while_it_is_named_or_leased() {
    let (data, (_, inventory, edition)) = (tempfile::tempdir().unwrap(), original());
    let copies = Copies::new(data.path());
    let place = copies.place(&edition);
    arrive(&place);
    place.complete(&inventory, false).unwrap();
    arrive(&place);

    copies.sweep(&[edition.id()].into()).unwrap();
    let lease = copies.lease(&edition);
    copies.sweep(&HashSet::new()).unwrap();
    assert!(place.check() && place.partial().exists());
    drop(lease);
    copies.sweep(&HashSet::new()).unwrap();
    assert_eq!(fs::read_dir(data.path().join("models")).unwrap().count(), 0);
}
