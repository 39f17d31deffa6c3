//! Every step between an input record and its one outcome.
//!
//! The [`Supervisor`] keeps a runner on each input partition of each pipeline. A runner's intake reads records,
//! makes questions of them by the pipeline's recipe and gives those to the model. Its window holds the outcomes
//! until their keys' order lets them go, and the runner settles them in the sinks.

mod crew;
mod deploy;
mod failure;
mod intake;
mod metrics;
mod outcome;
mod recipe;
mod runner;
mod stage;
mod supervisor;
mod window;

pub use deploy::{DeployError, Deployer, check};
pub use supervisor::Supervisor;
