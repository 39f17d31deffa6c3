//! The APIs that Fatwood speaks, and the fields of their requests and responses.

mod discovery;
mod fetch;
mod group_offsets;
mod groups;
mod produce;
mod topics;

use std::ops::RangeInclusive;

pub use self::{discovery::*, fetch::*, group_offsets::*, groups::*, produce::*, topics::*};
use super::wire::{Version, Wire};

/// The body of a request, which fixes the body of its response.
pub trait Request: Wire {
    const API: Api;
    type Response: Wire;
}

macro_rules! apis {
    ($($api:ident = $key:literal, $versions:expr, flexible from $flexible:literal, $request:ty => $response:ty;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(clippy::enum_variant_names, reason = "these are the protocol's names")]
        pub enum Api {
            $($api = $key,)*
        }

        impl Api {
            pub const ALL: &[Api] = &[$(Api::$api,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Api::$api => stringify!($api),)*
                }
            }

            /// The versions that are advertised.
            pub fn versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Api::$api => $versions,)*
                }
            }

            pub fn version(self, number: i16) -> Version {
                match self {
                    $(Api::$api => Version { number, flexible: number >= $flexible },)*
                }
            }
        }

        $(impl Request for $request {
            const API: Api = Api::$api;
            type Response = $response;
        })*
    };
}

// Clients infer features from this table. librdkafka compresses only if Produce starts at 0 (so it does, though
// versions below 3 are refused), and uses LZ4 only if FindCoordinator does.
apis! {
    Produce = 0, 0..=13, flexible from 9, ProduceRequest => ProduceResponse;
    Fetch = 1, 4..=16, flexible from 12, FetchRequest => FetchResponse;
    ListOffsets = 2, 1..=6, flexible from 6, ListOffsetsRequest => ListOffsetsResponse;
    Metadata = 3, 0..=13, flexible from 9, MetadataRequest => MetadataResponse;
    OffsetCommit = 8, 2..=8, flexible from 8, OffsetCommitRequest => OffsetCommitResponse;
    OffsetFetch = 9, 1..=7, flexible from 6, OffsetFetchRequest => OffsetFetchResponse;
    FindCoordinator = 10, 0..=4, flexible from 3, FindCoordinatorRequest => FindCoordinatorResponse;
    JoinGroup = 11, 0..=9, flexible from 6, JoinGroupRequest => JoinGroupResponse;
    Heartbeat = 12, 0..=4, flexible from 4, HeartbeatRequest => HeartbeatResponse;
    LeaveGroup = 13, 0..=5, flexible from 4, LeaveGroupRequest => LeaveGroupResponse;
    SyncGroup = 14, 0..=5, flexible from 4, SyncGroupRequest => SyncGroupResponse;
    ApiVersions = 18, 0..=4, flexible from 3, ApiVersionsRequest => ApiVersionsResponse;
    CreateTopics = 19, 2..=7, flexible from 5, CreateTopicsRequest => CreateTopicsResponse;
    DeleteTopics = 20, 1..=6, flexible from 4, DeleteTopicsRequest => DeleteTopicsResponse;
    InitProducerId = 22, 0..=5, flexible from 2, InitProducerIdRequest => InitProducerIdResponse;
    OffsetForLeaderEpoch = 23, 2..=4, flexible from 4, OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;
    DescribeCluster = 60, 0..=1, flexible from 0, DescribeClusterRequest => DescribeClusterResponse;
}

impl Api {
    pub fn key(self) -> i16 {
        self as i16
    }

    pub fn from_key(key: i16) -> Option<Api> {
        Api::ALL.iter().copied().find(|api| api.key() == key)
    }
}
