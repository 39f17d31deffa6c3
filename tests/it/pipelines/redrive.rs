//! `fatwood pipeline redrive`.
