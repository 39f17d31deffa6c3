//! The broker's own parsers, compiled from its files, with stand-ins for the few types that they name but do not parse.
//! Depending on the `fatwood` crate would instrument the whole inference engine.

#![allow(dead_code, unused_imports)]

#[path = "../../../../src/kafka"]
pub mod kafka {
    pub mod messages;
    pub mod wire;

    pub mod broker {
        pub mod call;

        mod budget {
            pub struct Loan;
        }
    }
}

#[path = "../../../../src/auth/scram/message.rs"]
pub mod scram;

#[path = "../../../../src/coordinator/membership/embedded.rs"]
pub mod embedded;

pub mod auth {
    pub enum LoginError {
        Malformed(&'static str),
    }
}

pub mod cluster {
    pub mod catalog {
        pub type PartitionId = u32;

        pub struct Catalog {
            pub topics: std::collections::BTreeMap<String, Topic>,
        }

        pub struct Topic;

        impl Topic {
            pub fn partition(&self, index: u32) -> Option<PartitionId> {
                Some(index)
            }
        }
    }
}
