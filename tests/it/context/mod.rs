//! What prompts are built from besides their record: tables, Feast, indexes, memory and windows.

mod declaring;
mod examples;
mod feast;
mod indexes;
mod lookups;
mod memory;
mod retrieval;
mod similar;
mod tables;
mod windows;
