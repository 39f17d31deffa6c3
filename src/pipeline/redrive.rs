//! Runs a pipeline's dead letters again.
