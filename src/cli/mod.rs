//! The commands. Each exits with 0 when done, 1 when it failed, and 2 for wrong usage or a wrong manifest.

mod acl;
mod apply;
mod backup;
mod check;
mod cluster;
mod completions;
mod consume;
mod credentials;
mod delete;
mod demo;
mod export;
mod lines;
mod man;
mod model;
mod moment;
mod pipeline;
mod produce;
mod promote;
mod recover;
mod remote;
mod remove;
mod replay;
mod restore;
mod rollback;
mod selftest;
mod serve;
mod status;
mod tail;
mod tune;
mod user;
mod verify;
mod versions;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::cluster::MetadataError;
use crate::cluster::catalog::CatalogError;
use crate::http::{ErrorBody, ErrorKind};
use crate::manifest::DocumentError;
use crate::node::SettingsError;
use crate::pipeline::DeployError;
use crate::tls::TlsError;

const VERSION: &str =
    if cfg!(feature = "cuda") { concat!(env!("CARGO_PKG_VERSION"), " (CUDA)") } else { env!("CARGO_PKG_VERSION") };

/// A Kafka-compatible log whose topics are answered by models, exactly once.
#[derive(Parser)]
#[command(name = "fatwood", version = VERSION)]
enum Command {
    /// Run a node
    Serve(serve::Serve),
    /// Run a node with a chat and a sentiment pipeline, and show them answering
    Demo(demo::Demo),
    /// Check a manifest or a config file, without a node
    Check(check::Check),
    /// Create or update what a manifest declares, all or nothing
    Apply(apply::Apply),
    /// Delete a topic with its records, a model, a pipeline or a mirror
    Delete(delete::Delete),
    /// Show the nodes, topics, models, pipelines and mirrors, and their lag
    Status(status::Status),
    /// Write each line of a file, or of standard input, to a topic
    Produce(produce::Produce),
    /// Print a topic's records, one on each line
    Consume(consume::Consume),
    /// Pause or resume a pipeline
    #[command(subcommand)]
    Pipeline(pipeline::Pipeline),
    /// Ask a pipeline's past requests of another model or prompt, and compare the answers
    Replay(replay::Replay),
    /// Write a pipeline's results and feedback as training data
    Export(export::Export),
    /// List a pipeline's versions, and show how its experiment stands
    Versions(versions::Versions),
    /// Make a pipeline's newest candidate live
    Promote(promote::Promote),
    /// Withdraw the candidates that answer a pipeline, or else restore the version before the live one
    Rollback(rollback::Rollback),
    /// Fine-tune a pipeline's model on its feedback, and make the result a candidate if it is better
    Tune(tune::Tune),
    /// Fetch a model for a box that has no network
    #[command(subcommand)]
    Model(model::Model),
    /// Check every checksum in a stopped node's folder
    Verify(verify::Verify),
    /// Add and remove nodes
    #[command(subcommand)]
    Cluster(cluster::Cluster),
    /// Add, remove and list users, with their API keys and quotas
    #[command(subcommand)]
    User(user::User),
    /// Grant, revoke and list what users may do
    #[command(subcommand)]
    Acl(acl::Acl),
    /// Copy a running node or cluster into a folder, without stopping it
    Backup(backup::Backup),
    /// Make a node's data folder from a backup, or only check the backup
    Restore(restore::Restore),
    /// Check each kernel and whole models on this machine's device against the CPU, with no download
    Selftest(selftest::Selftest),
    /// Print the completions for a shell
    Completions(completions::Completions),
    /// Print the man page, or write one for every command
    Man(man::Man),
}

pub fn main() -> ExitCode {
    let status = run(Command::parse()).map_or_else(|error| report(&error), |()| 0);
    if cfg!(feature = "cuda") {
        let _ = io::stdout().flush();
        // SAFETY: nothing is left to write. CUDA's exit handlers can crash while a model's thread is still unloading.
        unsafe { libc::_exit(status.into()) }
    }
    ExitCode::from(status)
}

/// Prints the error, and gives the exit status.
fn report(error: &anyhow::Error) -> u8 {
    // Whoever was reading our output has seen enough, as with `fatwood consume answers | head`.
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    crate::telemetry::log_fatal(error);
    if is_wrong_usage(error) { 2 } else { 1 }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(serve) => block_on(serve.run()),
        Command::Demo(demo) => block_on(demo.run()),
        Command::Check(check) => check.run(),
        Command::Apply(apply) => apply.run(),
        Command::Delete(delete) => delete.run(),
        Command::Status(status) => status.run(),
        Command::Produce(produce) => block_on(produce.run()),
        Command::Consume(consume) => block_on(consume.run()),
        Command::Pipeline(pipeline) => pipeline.run(),
        Command::Export(export) => export.run(),
        Command::Versions(versions) => versions.run(),
        Command::Promote(promote) => promote.run(),
        Command::Rollback(rollback) => rollback.run(),
        Command::Replay(replay) => replay.run(),
        Command::Tune(tune) => tune.run(),
        Command::Model(model) => model.run(),
        Command::Verify(verify) => verify.run(),
        Command::Cluster(cluster) => cluster.run(),
        Command::User(user) => user.run(),
        Command::Acl(acl) => acl.run(),
        Command::Backup(backup) => backup.run(),
        Command::Restore(restore) => restore.run(),
        Command::Selftest(selftest) => selftest.run(),
        Command::Completions(completions) => completions.run(Command::command()),
        Command::Man(man) => man.run(Command::command()),
    }
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    // Shorter than the pause between rounds of retention, which would keep hundreds of idle threads and their heaps alive.
    let keep_alive = Duration::from_secs(2);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.thread_name("fatwood-log").thread_keep_alive(keep_alive).enable_all().build()?.block_on(command)
}

fn is_wrong_usage(error: &anyhow::Error) -> bool {
    error.is::<DocumentError>()
        || error.is::<SettingsError>()
        || error.is::<TlsError>()
        || error.is::<credentials::Misuse>()
        || error.is::<CatalogError>()
        || matches!(error.downcast_ref(), Some(DeployError::Refused(_)))
        // Its folder is the wrong one, so starting it again would not help.
        || matches!(error.downcast_ref(), Some(MetadataError::Removed(_)))
        || error.downcast_ref().is_some_and(|error: &ErrorBody| error.kind() == ErrorKind::Invalid)
}
