//! What nodes say to each other about models.
//!
//! A conversation with [`FILES`] starts with an `Edition`, and its answer is an [`Offer`]. Then each [`Pull`] is
//! answered with [`Chunk`]s up to the file's end. So the node that asks never names a file.

use serde::{Deserialize, Serialize};

use crate::cluster::peers::Call;
use crate::models::edition::Origin;
use crate::models::folder::Inventory;

pub const FILES: &str = "models.files";

/// Asks a node to pin a source, as it would for an `apply` of its own.
#[derive(Serialize, Deserialize)]
pub struct Pin(pub Origin);

impl Call for Pin {
    const NAME: &'static str = "models.pin";
    type Answer = Result<String, String>;
}

pub type Offer = Result<Inventory, String>;

#[derive(Serialize, Deserialize)]
pub struct Pull {
    /// Its position in the offer.
    pub file: usize,
    pub from: u64,
}

/// The bytes are the message's tail.
pub type Chunk = Result<(), String>;
