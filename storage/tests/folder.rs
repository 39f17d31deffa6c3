//! The data folder's lock and format version.

use std::fs;

use fatwood_storage::{DataFolder, FolderError, LogError};
use tempfile::tempdir;

#[test]
fn a_folder_is_refused_while_someone_holds_it() {
    let root = tempdir().unwrap();
    let path = root.path().join("new/data");
    let first = DataFolder::open(&path).unwrap();
    let error = DataFolder::open(&path).unwrap_err();
    assert!(matches!(&error, FolderError::InUse(held) if *held == path), "{error}");

    fs::create_dir(path.join("partitions")).unwrap();
    drop(first);
    assert_eq!(DataFolder::open(&path).unwrap().path(), path);
}

#[test]
fn someone_elses_folder_is_refused_and_left_untouched() {
    let root = tempdir().unwrap();
    fs::write(root.path().join("thesis.txt"), "").unwrap();
    let error = DataFolder::open(root.path()).unwrap_err();
    assert!(matches!(&error, FolderError::Foreign { found, .. } if found == "thesis.txt"), "{error}");
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
}

#[test]
fn a_fresh_volume_and_an_interrupted_first_start_are_accepted() {
    let root = tempdir().unwrap();
    fs::create_dir(root.path().join("lost+found")).unwrap();
    fs::write(root.path().join("fatwood.lock"), "").unwrap();
    fs::write(root.path().join("fatwood.format.tmp"), "FAT").unwrap();
    DataFolder::open(root.path()).unwrap();
    assert_eq!(fs::read(root.path().join("fatwood.format")).unwrap()[..12], *b"FATWDDIR\x01\0\0\0");
}

#[test]
fn a_newer_format_is_told_apart_from_a_damaged_one() {
    let root = tempdir().unwrap();
    let open_with = |checksum: u32| {
        fs::write(root.path().join("fatwood.format"), [&b"FATWDDIR\x02\0\0\0"[..], &checksum.to_le_bytes()].concat())
            .unwrap();
        DataFolder::open(root.path()).unwrap_err()
    };
    let checksum = crc32fast::hash(b"FATWDDIR\x02\0\0\0");
    assert!(matches!(open_with(checksum), FolderError::File(LogError::NewerFormat { version: 2, .. })));
    assert!(matches!(open_with(checksum ^ 1), FolderError::File(LogError::DamagedFile { .. })));
}

#[test]
fn a_file_in_the_folders_place_is_named() {
    let root = tempdir().unwrap();
    let path = root.path().join("data");
    fs::write(&path, "").unwrap();
    let message = DataFolder::open(&path).unwrap_err().to_string();
    assert!(message.starts_with(&format!("cannot create the folder {}", path.display())), "{message}");
}
