//! The APIs that Fatwood speaks, and the fields of their requests and responses.

mod access;
mod configs;
mod consumers;
mod discovery;
mod fetch;
mod group_admin;
mod group_offsets;
mod groups;
mod logs;
mod produce;
mod replicas;
mod sasl;
mod topics;
mod transactions;

use std::ops::RangeInclusive;

pub use self::{
    access::*, configs::*, consumers::*, discovery::*, fetch::*, group_admin::*, group_offsets::*, groups::*, logs::*,
    produce::*, replicas::*, sasl::*, topics::*, transactions::*,
};
use super::wire::{Version, Wire};

const NEVER: i16 = i16::MAX;

/// The body of a request, which fixes the body of its response.
pub trait Request: Wire {
    const API: Api;
    type Response: Wire;
}

#[allow(dead_code, reason = "for tests and the fuzzer")]
pub trait Visitor {
    type Output;

    fn visit<R: Request + Default + PartialEq + std::fmt::Debug>(self) -> Self::Output;
}

macro_rules! apis {
    ($($api:ident = $key:literal, $versions:expr, flexible from $flexible:expr, $request:ty => $response:ty;)*) => {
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

            /// Calls `visitor` with the type of this API's requests.
            #[allow(dead_code, reason = "for tests and the fuzzer")]
            pub fn visit<V: Visitor>(self, visitor: V) -> V::Output {
                match self {
                    $(Api::$api => visitor.visit::<$request>(),)*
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
    ListOffsets = 2, 1..=10, flexible from 6, ListOffsetsRequest => ListOffsetsResponse;
    Metadata = 3, 0..=13, flexible from 9, MetadataRequest => MetadataResponse;
    OffsetCommit = 8, 2..=9, flexible from 8, OffsetCommitRequest => OffsetCommitResponse;
    OffsetFetch = 9, 1..=9, flexible from 6, OffsetFetchRequest => OffsetFetchResponse;
    FindCoordinator = 10, 0..=4, flexible from 3, FindCoordinatorRequest => FindCoordinatorResponse;
    JoinGroup = 11, 0..=9, flexible from 6, JoinGroupRequest => JoinGroupResponse;
    Heartbeat = 12, 0..=4, flexible from 4, HeartbeatRequest => HeartbeatResponse;
    LeaveGroup = 13, 0..=5, flexible from 4, LeaveGroupRequest => LeaveGroupResponse;
    SyncGroup = 14, 0..=5, flexible from 4, SyncGroupRequest => SyncGroupResponse;
    DescribeGroups = 15, 0..=6, flexible from 5, DescribeGroupsRequest => DescribeGroupsResponse;
    ListGroups = 16, 0..=5, flexible from 3, ListGroupsRequest => ListGroupsResponse;
    SaslHandshake = 17, 0..=1, flexible from NEVER, SaslHandshakeRequest => SaslHandshakeResponse;
    ApiVersions = 18, 0..=4, flexible from 3, ApiVersionsRequest => ApiVersionsResponse;
    CreateTopics = 19, 2..=7, flexible from 5, CreateTopicsRequest => CreateTopicsResponse;
    DeleteTopics = 20, 1..=6, flexible from 4, DeleteTopicsRequest => DeleteTopicsResponse;
    DeleteRecords = 21, 0..=2, flexible from 2, DeleteRecordsRequest => DeleteRecordsResponse;
    InitProducerId = 22, 0..=5, flexible from 2, InitProducerIdRequest => InitProducerIdResponse;
    OffsetForLeaderEpoch = 23, 2..=4, flexible from 4, OffsetForLeaderEpochRequest => OffsetForLeaderEpochResponse;
    AddPartitionsToTxn = 24, 0..=3, flexible from 3, AddPartitionsToTxnRequest => AddPartitionsToTxnResponse;
    AddOffsetsToTxn = 25, 0..=4, flexible from 3, AddOffsetsToTxnRequest => TxnResponse;
    EndTxn = 26, 0..=4, flexible from 3, EndTxnRequest => TxnResponse;
    TxnOffsetCommit = 28, 0..=4, flexible from 3, TxnOffsetCommitRequest => TxnOffsetCommitResponse;
    DescribeAcls = 29, 1..=3, flexible from 2, DescribeAclsRequest => DescribeAclsResponse;
    CreateAcls = 30, 1..=3, flexible from 2, CreateAclsRequest => CreateAclsResponse;
    DeleteAcls = 31, 1..=3, flexible from 2, DeleteAclsRequest => DeleteAclsResponse;
    DescribeConfigs = 32, 1..=4, flexible from 4, DescribeConfigsRequest => DescribeConfigsResponse;
    AlterConfigs = 33, 0..=2, flexible from 2, AlterConfigsRequest => AlterConfigsResponse;
    AlterReplicaLogDirs = 34, 1..=2, flexible from 2, AlterReplicaLogDirsRequest => AlterReplicaLogDirsResponse;
    DescribeLogDirs = 35, 1..=4, flexible from 2, DescribeLogDirsRequest => DescribeLogDirsResponse;
    SaslAuthenticate = 36, 0..=2, flexible from 2, SaslAuthenticateRequest => SaslAuthenticateResponse;
    CreatePartitions = 37, 0..=3, flexible from 2, CreatePartitionsRequest => CreatePartitionsResponse;
    DeleteGroups = 42, 0..=2, flexible from 2, DeleteGroupsRequest => DeleteGroupsResponse;
    ElectLeaders = 43, 0..=2, flexible from 2, ElectLeadersRequest => ElectLeadersResponse;
    IncrementalAlterConfigs = 44, 0..=1, flexible from 1, IncrementalAlterConfigsRequest => AlterConfigsResponse;
    AlterPartitionReassignments = 45, 0..=0, flexible from 0, AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse;
    ListPartitionReassignments = 46, 0..=0, flexible from 0, ListPartitionReassignmentsRequest => ListPartitionReassignmentsResponse;
    OffsetDelete = 47, 0..=0, flexible from NEVER, OffsetDeleteRequest => OffsetDeleteResponse;
    DescribeClientQuotas = 48, 0..=1, flexible from 1, DescribeClientQuotasRequest => DescribeClientQuotasResponse;
    AlterClientQuotas = 49, 0..=1, flexible from 1, AlterClientQuotasRequest => AlterClientQuotasResponse;
    DescribeUserScramCredentials = 50, 0..=0, flexible from 0, DescribeUserScramCredentialsRequest => DescribeUserScramCredentialsResponse;
    AlterUserScramCredentials = 51, 0..=0, flexible from 0, AlterUserScramCredentialsRequest => AlterUserScramCredentialsResponse;
    DescribeQuorum = 55, 0..=2, flexible from 0, DescribeQuorumRequest => DescribeQuorumResponse;
    DescribeCluster = 60, 0..=1, flexible from 0, DescribeClusterRequest => DescribeClusterResponse;
    DescribeProducers = 61, 0..=0, flexible from 0, DescribeProducersRequest => DescribeProducersResponse;
    DescribeTransactions = 65, 0..=0, flexible from 0, DescribeTransactionsRequest => DescribeTransactionsResponse;
    ListTransactions = 66, 0..=2, flexible from 0, ListTransactionsRequest => ListTransactionsResponse;
    ConsumerGroupHeartbeat = 68, 0..=1, flexible from 0, ConsumerGroupHeartbeatRequest => ConsumerGroupHeartbeatResponse;
    ConsumerGroupDescribe = 69, 0..=1, flexible from 0, ConsumerGroupDescribeRequest => ConsumerGroupDescribeResponse;
    ListConfigResources = 74, 0..=1, flexible from 0, ListConfigResourcesRequest => ListConfigResourcesResponse;
    DescribeTopicPartitions = 75, 0..=0, flexible from 0, DescribeTopicPartitionsRequest => DescribeTopicPartitionsResponse;
}

impl Api {
    pub fn key(self) -> i16 {
        self as i16
    }

    pub fn from_key(key: i16) -> Option<Api> {
        Api::ALL.iter().copied().find(|api| api.key() == key)
    }
}
