//! One partition's files.
