//! Tests of the real `fatwood` binary, from outside. They are one test binary so that they link once.

mod access;
mod admin;
mod api;
mod backup;
mod chronicle;
mod clients;
mod cluster;
mod commands;
mod compaction;
mod console;
mod context;
mod damage;
#[cfg(feature = "cuda")]
mod gpu;
mod groups;
mod history;
mod kill;
mod learning;
mod monitoring;
mod package;
mod pipelines;
mod protocol;
mod pull;
mod references;
mod remote;
mod service;
mod starting;
mod support;
mod transactions;
mod verify;
mod ways;
mod web;
