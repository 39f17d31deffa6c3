//! Every step between an input record and its one outcome.
//!
//! The [`Supervisor`] keeps a crew for each pipeline that this node can run, with a post for each input partition. A
//! post has a runner whenever the choice falls on this node. A runner's intake reads records, which wait for their turn
//! at the pipeline's gate. Each then makes its journey: by the recipe to a question, past the guards, to the
//! cache or the model. Outcomes are pending until their keys' order lets them go, and the runner settles them in
//! the sinks.
//!
//! Four modules have a part only in the pipelines that ask for them. `windows` cuts records into groups that make one
//! journey each. `conversation` holds a record before the gate until its key's earlier turns are in the memory.
//! `enrich` fetches rows, features and passages before the recipe. `indexing` is the journey of an index's documents.

mod budget;
mod cache;
mod cast;
mod choice;
mod conversation;
mod crew;
mod deploy;
pub mod direct;
mod drift;
mod enrich;
mod errand;
mod failure;
mod feed;
mod feedback;
mod gate;
mod guards;
mod indexing;
mod intake;
mod journey;
mod metrics;
mod outcome;
mod pause;
mod pending;
mod post;
mod quarantine;
mod question;
mod recent;
mod recipe;
pub mod redrive;
mod replay;
mod result;
mod retry;
mod runner;
mod sightings;
mod site;
mod span;
mod stage;
mod superseded;
mod supervisor;
mod tap;
mod timeline;
mod tokens;
mod trial;
mod upkeep;
mod windows;
mod workshop;

pub use cache::CACHE_SIZE_MIN;
pub use deploy::{DeployError, Deployer, check, check_recipes};
pub use failure::{Failure, FailureKind, UNKNOWN_ID};
pub use feedback::{parse_id, result_id};
pub use gate::{Census, Headcount, Hold, Rate, TenantCensus};
pub use outcome::{ERROR_KIND_HEADER, ERROR_MESSAGE_HEADER, ID_HEADER, OutcomeId, own_headers, variant_of};
pub use recent::{Durations, RECENT_SECONDS, Tally};
pub use replay::{Answered, Verdict, last_turn};
pub use site::Site;
pub use supervisor::Supervisor;
pub use tap::{Address, CALLER_HEADER, Phrase, Speech, Voice};
pub use trial::Skills;
pub use windows::{WindowCensus, WindowStatus};
