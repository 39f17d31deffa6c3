//! Which version answers: promotions and rollbacks, on request and on evidence.
//!
//! The `evidence` on a pipeline's versions is read from the log, into a `window` of each one's latest outcomes and
//! scores, and a `contest` of each candidate with the live version, which is settled by `betting`. The leader's `judge`
//! takes what `verdict` they allow to the [`Helm`].

mod betting;
mod contest;
mod dossier;
mod evidence;
mod helm;
mod judge;
mod report;
mod verdict;
mod window;

pub use self::betting::Interval;
pub use self::helm::{Helm, HelmError};
pub use self::report::{Arm, Experiment, Gain, Steered, VersionEntry, Versions};
