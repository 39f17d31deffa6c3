//! Consumer groups of both protocols, and their admin APIs.
