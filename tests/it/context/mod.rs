//! What prompts are built from besides their record: tables, Feast, indexes, memory and windows.

mod retrieval;
mod windows;
