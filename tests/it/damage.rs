//! A node whose files are damaged or lost says so, and never passes over a record in silence.

use std::fs;
use std::path::PathBuf;

use crate::pipelines::{EMBEDDER, INDEX};
use crate::support::{Message, Node, PATIENCE, eventually};

impl Node {
    /// The segment that holds `text` as a whole value, and where in it. In a result, a quote follows it.
    pub fn find_stored(&self, text: &str) -> Option<(PathBuf, usize)> {
        let value = format!("{text}\0");
        let list = |folder| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files = list(self.data_folder().join("partitions")).flat_map(list);
        let position = |file: &PathBuf| fs::read(file).ok()?.windows(value.len()).position(|at| at == value.as_bytes());
        files.find_map(|file| position(&file).map(|at| (file, at)))
    }
}

pub fn find(node: &Node, text: &str) -> (PathBuf, usize) {
    node.find_stored(text).unwrap()
}

#[test]
fn a_pipeline_whose_input_has_lost_its_folder_stops_instead_of_skipping_new_records() {
    let mut node = Node::with_manifest(&format!("{EMBEDDER}{INDEX}"));
    node.connect().produce("notes", 0, &[Message::new("answered")]);
    node.drained("index");
    node.stop();
    fs::remove_dir_all(find(&node, "answered").0.parent().unwrap()).unwrap();
    node.restart();

    eventually(PATIENCE, "the pipeline to name its loss", || {
        node.status_of("pipelines", "index")["error"].as_str()?.contains("the input has lost records").then_some(())
    });
}

#[test]
fn damage_that_must_be_replayed_takes_only_its_partition_offline_and_is_named() {
    let mut node = Node::with_manifest("topics.notes.partitions = 2");
    for text in ["spoilt", "later", "last"] {
        node.connect().produce("notes", 0, &[Message::new(text)]);
    }
    node.kill();
    let (segment, at) = find(&node, "spoilt");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[at] ^= 1;
    fs::write(&segment, &bytes).unwrap();
    // On a slow machine there has been time for a checkpoint, and an index that would be trusted.
    _ = fs::remove_file(segment.with_file_name("checkpoint"));
    _ = fs::remove_file(segment.with_extension("index"));
    node.restart();

    assert_eq!(node.status_of("topics", "notes")["offline"], 1);
    assert!(node.log().contains(&format!("{} is damaged in entries", segment.display())));
    let named = format!("topic notes: partition 0 is damaged: {} is damaged in entries", segment.display());
    eventually(PATIENCE, "the status to name it", || node.run(&["status"]).success().contains(&named).then_some(()));
    assert_eq!(fs::read(&segment).unwrap(), bytes);
    assert_eq!(node.connect().produce("notes", 1, &[Message::new("served")]), 0);
}

#[test]
fn a_node_whose_metadata_cannot_be_written_exits_so_that_it_is_restarted() {
    let mut node = Node::start();
    let obstacle = node.data_folder().join("metadata/checkpoint");
    eventually(PATIENCE, "a moment without a checkpoint", || {
        _ = fs::remove_file(&obstacle);
        fs::create_dir(&obstacle).ok()
    });
    node.apply("topics.notes.partitions = 1");
    assert_eq!(node.await_exit(), Some(1));
    assert!(node.log().contains("error: the metadata has stopped taking writes"));
}

#[test]
fn damage_that_a_reader_meets_is_placed_and_announced() {
    let mut node = Node::with_manifest("topics.notes.partitions = 2");
    for text in ["first", "spoilt", "last"] {
        node.connect().produce("notes", 1, &[Message::new(text)]);
    }
    node.stop();
    let (segment, at) = find(&node, "spoilt");
    let mut bytes = fs::read(&segment).unwrap();
    bytes[at] ^= 1;
    fs::write(segment, bytes).unwrap();
    node.restart();

    let read = node.run(&["consume", "notes", "--exit"]);
    assert_eq!((read.code, read.stdout.as_str()), (Some(1), "first\n"));
    assert!(read.stderr.contains("is damaged in partition 1, at offset 1."), "{read:?}");
    let status = node.run(&["status"]).success();
    assert!(status.contains(" 2 (1 damaged) ") && status.contains("topic notes: partition 1 is damaged: "), "{status}");
    eventually(PATIENCE, "the event", || {
        node.connect()
            .records("fatwood.events")
            .iter()
            .any(|event| event.json()["type"] == "damage_found")
            .then_some(())
    });
}
