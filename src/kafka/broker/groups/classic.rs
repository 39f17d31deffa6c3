//! JoinGroup, SyncGroup, Heartbeat and LeaveGroup, translated to and from the coordinator's terms.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::codes::{code, code_of};
use super::{caller, check_group};
use crate::auth::{Operation, Pass};
use crate::coordinator::{Client, Coordinator, GroupError, Identity, JoinRequest, MemberId, Protocol, SyncRequest};
use crate::kafka::broker::Visit;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;

pub async fn join(
    coordinator: &Coordinator,
    visit: &Visit,
    request: JoinGroupRequest,
    version: i16,
    client: Client,
) -> JoinGroupResponse {
    let refusal = |error, member_id| JoinGroupResponse { error, member_id, ..Default::default() };
    if let Err(error) = check_group(&visit.pass, Operation::Read, &request.group_id) {
        return refusal(error, request.member_id);
    }
    let rebalance_timeout_ms = if version == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    let protocols = request.protocols.into_iter().map(|OfferedProtocol { name, metadata }| Protocol { name, metadata });
    let joining = coordinator.join(JoinRequest {
        group: request.group_id,
        identity: identity(request.member_id.clone(), request.instance_id),
        client,
        requires_member_id: version >= 4,
        session_timeout: milliseconds(request.session_timeout_ms),
        rebalance_timeout: milliseconds(rebalance_timeout_ms),
        protocol_type: request.protocol_type,
        protocols: protocols.collect(),
    });
    let joined = match unless_leaving(joining, &visit.leaving).await {
        Ok(joined) => joined,
        Err(GroupError::MemberIdRequired(member)) => return refusal(ErrorCode::MEMBER_ID_REQUIRED, member.0),
        Err(error) => return refusal(code_of(&error), request.member_id),
    };
    let members = joined.members.into_iter().map(|member| GroupMember {
        member_id: member.identity.member.0,
        instance_id: member.identity.instance,
        metadata: member.metadata,
    });
    JoinGroupResponse {
        generation_id: joined.generation.0,
        protocol_type: Some(joined.protocol_type),
        protocol_name: joined.protocol,
        leader: joined.leader.0,
        skip_assignment: joined.skip_assignment,
        member_id: joined.member.0,
        members: members.collect(),
        ..Default::default()
    }
}

pub async fn sync(coordinator: &Coordinator, visit: &Visit, request: SyncGroupRequest) -> SyncGroupResponse {
    if let Err(error) = check_group(&visit.pass, Operation::Read, &request.group_id) {
        return SyncGroupResponse { error, ..Default::default() };
    }
    let assignments = request.assignments.into_iter().map(|given| (MemberId(given.member_id), given.assignment));
    let syncing = coordinator.sync(SyncRequest {
        caller: caller(request.group_id, request.generation_id, request.member_id, request.instance_id),
        protocol_type: request.protocol_type,
        protocol: request.protocol_name,
        assignments: assignments.collect(),
    });
    match unless_leaving(syncing, &visit.leaving).await {
        Ok(synced) => SyncGroupResponse {
            protocol_type: Some(synced.protocol_type),
            protocol_name: Some(synced.protocol),
            assignment: synced.assignment,
            ..Default::default()
        },
        Err(error) => SyncGroupResponse { error: code_of(&error), ..Default::default() },
    }
}

pub async fn heartbeat(coordinator: &Coordinator, pass: &Pass, request: HeartbeatRequest) -> HeartbeatResponse {
    if let Err(error) = check_group(pass, Operation::Read, &request.group_id) {
        return HeartbeatResponse { error, ..Default::default() };
    }
    let caller = caller(request.group_id, request.generation_id, request.member_id, request.instance_id);
    HeartbeatResponse { error: code(&coordinator.heartbeat(&caller).await), ..Default::default() }
}

pub async fn leave(
    coordinator: &Coordinator,
    pass: &Pass,
    request: LeaveGroupRequest,
    version: i16,
) -> LeaveGroupResponse {
    if let Err(error) = check_group(pass, Operation::Read, &request.group_id) {
        return LeaveGroupResponse { error, ..Default::default() };
    }
    let single = version < 3;
    let members: Vec<Identity> = match single {
        true => vec![identity(request.member_id, None)],
        false => request.members.into_iter().map(|member| identity(member.member_id, member.instance_id)).collect(),
    };
    match coordinator.leave(&request.group_id, &members).await {
        Ok(outcomes) if single => LeaveGroupResponse { error: code(&outcomes[0]), ..Default::default() },
        Ok(outcomes) => {
            let left = members.into_iter().zip(outcomes).map(|(identity, outcome)| LeftMember {
                member_id: identity.member.0,
                instance_id: identity.instance,
                error: code(&outcome),
            });
            LeaveGroupResponse { members: left.collect(), ..Default::default() }
        }
        Err(error) => LeaveGroupResponse { error: code_of(&error), ..Default::default() },
    }
}

fn identity(member: String, instance: Option<String>) -> Identity {
    Identity { member: MemberId(member), instance }
}

fn milliseconds(count: i32) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}

/// A rebalance can take minutes, and a closing connection does not wait for it.
async fn unless_leaving<T>(
    waiting: impl Future<Output = Result<T, GroupError>>,
    leaving: &CancellationToken,
) -> Result<T, GroupError> {
    let outcome = leaving.run_until_cancelled(waiting).await;
    outcome.unwrap_or_else(|| Err(GroupError::Unavailable("the connection is closing".to_owned())))
}
