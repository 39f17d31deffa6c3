//! What goes into one entry whole, or not at all.

use fatwood_storage::Offset;

use crate::pipeline::errand::Held;

/// A record's outcome. For a window it is that of the last record, and settles the others too.
pub struct Parcel {
    pub held: Held,
    /// Boxed, so that a record without a window pays for a pointer.
    pub window: Option<Box<Company>>,
}

pub struct Company {
    /// Of all the window's records.
    pub offsets: Vec<Offset>,
    /// If it has failed, those of the records before the last.
    pub letters: Vec<Held>,
}

impl Parcel {
    /// The records to write, in order.
    pub fn contents(&self) -> impl Iterator<Item = &Held> {
        self.window.iter().flat_map(|window| &window.letters).chain([&self.held])
    }

    pub fn into_contents(self) -> impl Iterator<Item = Held> {
        self.window.into_iter().flat_map(|window| window.letters).chain([self.held])
    }

    pub fn bytes(&self) -> usize {
        self.contents().map(|held| held.outcome.bytes()).sum()
    }

    /// What it settles, besides the offset under which it arrived.
    pub fn offsets(&self) -> impl Iterator<Item = Offset> {
        self.window.iter().flat_map(|window| window.offsets.iter().copied())
    }
}

impl From<Held> for Parcel {
    fn from(held: Held) -> Parcel {
        Parcel { held, window: None }
    }
}
