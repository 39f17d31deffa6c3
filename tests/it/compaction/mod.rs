//! Compacted topics, and deleting records.
