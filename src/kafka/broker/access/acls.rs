//! DescribeAcls, CreateAcls and DeleteAcls.

use super::{Desk, fields, invalid};
use crate::auth::{AccessError, Acl, AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceKind};
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::*;

/// These bound one entry of the metadata's log, and the time that it takes to plan it.
const CREATIONS_MAX: usize = 10_000;
const FILTERS_MAX: usize = 1000;

// The codes that only a filter has.
const ANY: i8 = 1;
const MATCH: i8 = 2;

pub fn describe(desk: Desk, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let (error, error_message, filter) = fields(desk.require(Operation::Describe).and_then(|()| filter(&request)));
    let access = desk.auth.access();
    let picked = Vec::from_iter(access.acls.iter().filter(|acl| filter.as_ref().is_some_and(|it| it.picks(acl))));
    // Their order keeps each resource's together.
    let by_resource = picked.chunk_by(|a, b| (a.resource, &a.name, a.pattern) == (b.resource, &b.name, b.pattern));
    let resources = by_resource.map(|acls| AclResource {
        resource_type: acls[0].resource as i8,
        resource_name: acls[0].name.clone(),
        pattern_type: acls[0].pattern as i8,
        acls: acls.iter().copied().map(described).collect(),
    });
    DescribeAclsResponse { error, error_message, resources: resources.collect(), ..Default::default() }
}

pub async fn create(desk: Desk<'_>, CreateAclsRequest { creations }: CreateAclsRequest) -> CreateAclsResponse {
    let admitted = desk.require(Operation::Alter).and(check_count(creations.len(), CREATIONS_MAX, "ACLs"));
    let outcomes = desk.change(admitted, &creations, false, |access, it| Ok((access.add_acl(&acl(it)?)?, ()))).await;
    let results =
        outcomes.into_iter().map(fields).map(|(error, error_message, ())| CreatedAcl { error, error_message });
    CreateAclsResponse { results: results.collect(), ..Default::default() }
}

pub async fn delete(desk: Desk<'_>, DeleteAclsRequest { filters }: DeleteAclsRequest) -> DeleteAclsResponse {
    let admitted = desk.require(Operation::Alter).and(check_count(filters.len(), FILTERS_MAX, "filters"));
    let outcomes = desk.change(admitted, &filters, false, |access, selection| {
        Ok(filter(selection)?.map(|filter| access.remove_acls(&filter)).unwrap_or_default())
    });
    let results = outcomes.await.into_iter().map(fields).map(|(error, error_message, acls)| DeletedAcls {
        error,
        error_message,
        acls: acls.into_iter().map(deleted).collect(),
    });
    DeleteAclsResponse { results: results.collect(), ..Default::default() }
}

fn check_count(count: usize, max: usize, what: &str) -> Result<(), Refusal> {
    if count <= max { Ok(()) } else { Err(invalid(format!("a request has at most {max} {what}, not {count}"))) }
}

fn acl(creation: &AclCreation) -> Result<Acl, AccessError> {
    Ok(Acl {
        resource: ResourceKind::from_code(creation.resource_type)?,
        name: creation.resource_name.clone(),
        pattern: Pattern::from_code(creation.pattern_type)?,
        principal: creation.principal.parse()?,
        host: creation.host.parse()?,
        operation: Operation::from_code(creation.operation)?,
        permission: Permission::from_code(creation.permission)?,
    })
}

/// `None` if it asks for ACLs that cannot exist here, such as those of delegation tokens.
fn filter(selection: &AclSelection) -> Result<Option<AclFilter>, Refusal> {
    fn wanted<T>(code: i8, from_code: fn(i8) -> Result<T, AccessError>) -> Result<Option<T>, AccessError> {
        (code != ANY).then(|| from_code(code)).transpose()
    }
    let &AclSelection { resource_type, pattern_type, operation, permission, .. } = selection;
    if [resource_type, pattern_type, operation, permission].iter().any(|&code| code < ANY) {
        return Err(invalid("a filter has a part that is UNKNOWN; use ANY"));
    }
    let parse = || {
        let pattern = match pattern_type {
            ANY => PatternFilter::Any,
            MATCH => PatternFilter::Match,
            code => PatternFilter::Only(Pattern::from_code(code)?),
        };
        Ok::<_, AccessError>(AclFilter {
            resource: wanted(resource_type, ResourceKind::from_code)?,
            name: selection.resource_name.clone(),
            pattern,
            principal: selection.principal.as_deref().map(str::parse).transpose()?,
            host: selection.host.as_deref().map(str::parse).transpose()?,
            operation: wanted(operation, Operation::from_code)?,
            permission: wanted(permission, Permission::from_code)?,
        })
    };
    Ok(parse().ok())
}

fn described(acl: &Acl) -> DescribedAcl {
    let (principal, host) = (acl.principal.to_string(), acl.host.to_string());
    DescribedAcl { principal, host, operation: acl.operation as i8, permission: acl.permission as i8 }
}

fn deleted(acl: Acl) -> DeletedAcl {
    let DescribedAcl { principal, host, operation, permission } = described(&acl);
    let (resource_type, resource_name, pattern_type) = (acl.resource as i8, acl.name, acl.pattern as i8);
    DeletedAcl {
        resource_type,
        resource_name,
        pattern_type,
        principal,
        host,
        operation,
        permission,
        ..Default::default()
    }
}
