//! The routes that manage users, their API keys and their quotas.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, patch, post, put};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

use super::error::{ErrorBody, ErrorKind};
use crate::auth::{Acl, Auth, KeyId, Principal, Quota, UserName};
use crate::cluster::time_at;

#[derive(Serialize, Deserialize)]
pub struct Users {
    pub users: Vec<UserRow>,
    pub default_quota: Quota,
}

#[derive(Serialize, Deserialize)]
pub struct UserRow {
    pub name: UserName,
    pub admin: bool,
    pub has_password: bool,
    pub keys: Vec<KeyRow>,
    /// With the default's rates where it has none.
    pub quota: Quota,
}

#[derive(Serialize, Deserialize)]
pub struct KeyRow {
    pub id: KeyId,
    pub label: String,
    /// In RFC 3339.
    pub created: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: UserName,
    pub password: Option<String>,
    #[serde(default)]
    pub admin: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Added {
    pub admin: bool,
}

/// What is left out stays as it is.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UserEdit {
    pub password: Option<String>,
    pub admin: Option<bool>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyOrder {
    #[serde(default)]
    pub label: String,
}

#[derive(Serialize, Deserialize)]
pub struct IssuedKey {
    pub id: KeyId,
    pub key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rates {
    producer_byte_rate: Option<NonZeroU64>,
    consumer_byte_rate: Option<NonZeroU64>,
}

type Done = Result<StatusCode, ErrorBody>;

pub fn routes(auth: Auth) -> Router {
    Router::new()
        .route("/api/users", get(list).post(add))
        .route("/api/users/{name}", patch(change).delete(remove))
        .route("/api/users/{name}/keys", post(add_key))
        .route("/api/users/{name}/quota", put(set_quota))
        .route("/api/keys/{id}", delete(remove_key))
        .with_state(auth)
}

async fn list(State(auth): State<Auth>) -> Json<Users> {
    let (access, mut keys) = (auth.access(), BTreeMap::<_, Vec<KeyRow>>::new());
    for (id, key) in &access.keys {
        let created = time_at(key.created_ms);
        let created = humantime::format_rfc3339_seconds(created).to_string();
        keys.entry(&key.user).or_default().push(KeyRow { id: id.clone(), label: key.label.clone(), created });
    }
    let users = access.users.iter().map(|(name, user)| UserRow {
        name: name.clone(),
        admin: user.admin,
        has_password: !user.credentials.is_empty(),
        keys: keys.remove(name).unwrap_or_default(),
        quota: access.quota_for(name),
    });
    let default_quota = access.quotas.get(&Principal::Anyone).copied().unwrap_or_default();
    Json(Users { users: users.collect(), default_quota })
}

async fn add(State(auth): State<Auth>, Json(new): Json<NewUser>) -> Result<Json<Added>, ErrorBody> {
    Ok(Json(Added { admin: auth.add_user(&new.name, new.password.as_deref(), new.admin).await? }))
}

async fn change(State(auth): State<Auth>, Path(name): Path<UserName>, Json(edit): Json<UserEdit>) -> Done {
    auth.change_user(&name, edit.password.as_deref(), edit.admin).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(State(auth): State<Auth>, Path(name): Path<UserName>) -> Done {
    auth.remove_user(&name).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn add_key(
    State(auth): State<Auth>,
    Path(name): Path<UserName>,
    Json(KeyOrder { label }): Json<KeyOrder>,
) -> Result<Json<IssuedKey>, ErrorBody> {
    let new = auth.add_key(&name, &label).await?;
    Ok(Json(IssuedKey { id: new.id, key: new.token }))
}

async fn remove_key(State(auth): State<Auth>, Path(id): Path<String>) -> Done {
    auth.remove_key(&KeyId(id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn set_quota(State(auth): State<Auth>, Path(name): Path<String>, Json(rates): Json<Rates>) -> Done {
    let owner = if name == Acl::WILDCARD {
        Principal::Anyone
    } else {
        let name = name.parse().map_err(|error| ErrorBody::new(ErrorKind::Invalid, error))?;
        auth.access().user(&name)?;
        Principal::User(name)
    };
    let Rates { producer_byte_rate, consumer_byte_rate } = rates;
    auth.set_quota(&owner, Quota { producer_byte_rate, consumer_byte_rate }).await?;
    Ok(StatusCode::NO_CONTENT)
}
