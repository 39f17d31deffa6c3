//! ListGroups, DescribeGroups and DeleteGroups.

use std::collections::HashSet;

use super::codes::{code, code_of, refusal};
use crate::auth::{Operation, Pass, Resource};
use crate::coordinator::{Coordinator, DescribedMember, Description, Detail, GroupError, GroupProtocol, Summary};
use crate::kafka::broker::refusal::{Refusal, require};
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;

/// A group's id, and whether the client has the right to it.
type Sifted = (String, Result<(), Refusal>);

pub async fn list(coordinator: &Coordinator, pass: &Pass, request: ListGroupsRequest) -> ListGroupsResponse {
    let groups = match coordinator.summaries().await {
        Ok(groups) => groups,
        Err(error) => return ListGroupsResponse { error: code_of(&error), ..Default::default() },
    };
    let [states, types] = [request.states, request.types]
        .map(|names| HashSet::<String>::from_iter(names.iter().map(|name| name.trim().to_ascii_lowercase())));
    let admits =
        |filter: &HashSet<String>, name: &str| filter.is_empty() || filter.contains(&name.to_ascii_lowercase());
    let sees_all = pass.allows(Operation::Describe, Resource::Cluster);
    let wanted = groups.into_iter().filter(|group| {
        admits(&states, group.state.name())
            && admits(&types, group.kind.protocol.name())
            && (sees_all || pass.allows(Operation::Describe, Resource::Group(&group.id)))
    });
    let groups = wanted.map(|Summary { id, kind, state }| GroupOverview {
        group_id: id,
        group_type: kind.protocol.name().to_owned(),
        protocol_type: kind.protocol_type,
        state: state.name().to_owned(),
    });
    ListGroupsResponse { groups: groups.collect(), ..Default::default() }
}

pub async fn describe(
    coordinator: &Coordinator,
    pass: &Pass,
    request: DescribeGroupsRequest,
    version: i16,
) -> DescribeGroupsResponse {
    let found = look_up(coordinator, pass, request.group_ids, GroupProtocol::Classic).await;
    let groups = found.into_iter().map(|(group_id, found)| {
        let mut group = match found {
            Ok(Description { kind, state, assignor, members, .. }) => DescribedGroup {
                state: state.name().to_owned(),
                protocol_type: kind.protocol_type,
                protocol_name: assignor,
                members: members.into_iter().filter_map(member).collect(),
                ..Default::default()
            },
            Err(Refusal { code, message }) => {
                // Before version 6 only the state says that there is no such group.
                let is_dead = code == ErrorCode::GROUP_ID_NOT_FOUND;
                let error = if is_dead && version < 6 { ErrorCode::NONE } else { code };
                let state = if is_dead { "Dead" } else { "" }.to_owned();
                DescribedGroup { error, error_message: Some(message), state, ..Default::default() }
            }
        };
        if request.include_authorized_operations && group.error == ErrorCode::NONE {
            group.authorized_operations = pass.operations(Resource::Group(&group_id));
        }
        DescribedGroup { group_id, ..group }
    });
    DescribeGroupsResponse { groups: groups.collect(), ..Default::default() }
}

pub async fn delete(coordinator: &Coordinator, pass: &Pass, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let (ids, allowed) = sift(pass, Operation::Delete, request.group_ids);
    let outcomes = if allowed.is_empty() { Ok(Vec::new()) } else { coordinator.delete(allowed).await };
    let mut outcomes = outcomes.map(Vec::into_iter);
    let results = ids.into_iter().map(|(group_id, right)| {
        let error = match (right, &mut outcomes) {
            (Err(refusal), _) => refusal.code,
            (Ok(()), Ok(outcomes)) => code(&outcomes.next().expect("each has an outcome")),
            (Ok(()), Err(error)) => code_of(error),
        };
        DeletedGroup { group_id, error }
    });
    DeleteGroupsResponse { results: results.collect(), ..Default::default() }
}

/// Each protocol has its own API for describing, to which a group of the other is not found.
pub async fn look_up(
    coordinator: &Coordinator,
    pass: &Pass,
    ids: Vec<String>,
    protocol: GroupProtocol,
) -> Vec<(String, Result<Description, Refusal>)> {
    let (ids, allowed) = sift(pass, Operation::Describe, ids);
    let found = if allowed.is_empty() { Ok(Vec::new()) } else { coordinator.describe(allowed).await };
    let mut found = found.map(Vec::into_iter);
    let mut next = || match found.as_mut().map_err(|error| refusal(error))?.next().flatten() {
        Some(group) if group.kind.protocol == protocol => Ok(group),
        Some(group) => {
            let reason = format!("the group uses the {} protocol", group.kind.protocol.name());
            Err(Refusal::new(ErrorCode::GROUP_ID_NOT_FOUND, reason))
        }
        None => Err(refusal(&GroupError::UnknownGroup)),
    };
    ids.into_iter().map(|(id, right)| (id, right.and_then(|()| next()))).collect()
}

/// Every id, and then those that are allowed. One that is named many times is answered once, since it would multiply
/// its group in the response.
fn sift(pass: &Pass, operation: Operation, mut ids: Vec<String>) -> (Vec<Sifted>, Vec<String>) {
    let mut seen = HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    let rights = Vec::from_iter(ids.iter().map(|id| require(pass, operation, Resource::Group(id))));
    let allowed = ids.iter().zip(&rights).filter(|(_, right)| right.is_ok()).map(|(id, _)| id.clone()).collect();
    (ids.into_iter().zip(rights).collect(), allowed)
}

fn member(DescribedMember { identity, client, detail }: DescribedMember) -> Option<DescribedGroupMember> {
    let Detail::Classic { metadata, assignment } = detail else { return None };
    Some(DescribedGroupMember {
        member_id: identity.member.0,
        instance_id: identity.instance,
        client_id: client.id,
        client_host: client.host,
        metadata,
        assignment,
    })
}
