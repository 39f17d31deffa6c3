//! The routes that list, grant and revoke ACLs.

use std::convert::Infallible;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::error::{ErrorBody, ErrorKind};
use crate::auth::{Access, Acl, Auth, Host, Operation, Pattern, Permission, Principal, ResourceKind};

/// Revoking looks through all ACLs for each.
const RULES_MAX: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Acls {
    pub acls: Vec<Acl>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rules {
    acls: Vec<Rule>,
}

/// An [`Acl`], less what is usual.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    principal: Principal,
    operation: Operation,
    resource: ResourceKind,
    name: String,
    pattern: Option<Pattern>,
    host: Option<Host>,
    permission: Option<Permission>,
}

pub fn routes(auth: Auth) -> Router {
    Router::new().route("/api/acls", get(list).post(grant)).route("/api/acls/revoke", post(revoke)).with_state(auth)
}

async fn list(State(auth): State<Auth>) -> Json<Acls> {
    let mut acls = Vec::from_iter(auth.access().acls.iter().cloned());
    acls.sort_by(|one, other| one.principal.cmp(&other.principal));
    Json(Acls { acls })
}

async fn grant(State(auth): State<Auth>, Json(rules): Json<Rules>) -> Result<Json<Acls>, ErrorBody> {
    let acls = rules.completed()?;
    auth.add_acls(&acls).await?;
    Ok(Json(Acls { acls }))
}

/// Gives those that were there.
async fn revoke(State(auth): State<Auth>, Json(rules): Json<Rules>) -> Result<Json<Acls>, ErrorBody> {
    let plan = |access: &Access, acl: &Acl| Ok::<_, Infallible>(access.remove_acls(&acl.clone().into()));
    let removed = auth.change_each(&rules.completed()?, false, plan).await?;
    Ok(Json(Acls { acls: removed.into_iter().flatten().flatten().collect() }))
}

impl Rules {
    fn completed(self) -> Result<Vec<Acl>, ErrorBody> {
        if self.acls.len() > RULES_MAX {
            return Err(ErrorBody::new(ErrorKind::TooLarge, format!("a request has at most {RULES_MAX} ACLs")));
        }
        let complete = |Rule { principal, operation, resource, name, pattern, host, permission }| Acl {
            principal,
            operation,
            resource,
            name,
            pattern: pattern.unwrap_or(Pattern::Literal),
            host: host.unwrap_or(Host::Any),
            permission: permission.unwrap_or(Permission::Allow),
        };
        Ok(self.acls.into_iter().map(complete).collect())
    }
}
