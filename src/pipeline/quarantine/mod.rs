//! Finds the record that keeps ending the process.
