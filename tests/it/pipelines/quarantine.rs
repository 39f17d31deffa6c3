//! A record that keeps ending the process.
