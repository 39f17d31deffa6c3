//! Changes users, API keys, ACLs and quotas. Each call returns once every node that answers has the change.
//!
//! Nothing here asks who the caller is: check its [`Pass`](super::Pass) first.

use std::collections::BTreeMap;

use super::passwords::PASSWORD_BYTES_MAX;
use super::{Access, AccessError, Acl, AclFilter, Auth, KeyId, Principal, Quota, ScramHash, UserName, keys, scram};
use crate::cluster::catalog::Change;
use crate::cluster::catalog::access::{AccessChange, Credential};
use crate::cluster::{MetadataError, unblock};

#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    #[error(transparent)]
    Refused(#[from] AccessError),
    #[error(transparent)]
    Metadata(#[from] MetadataError),
}

pub struct NewKey {
    pub id: KeyId,
    /// It is not stored, so this is the only time that it can be shown.
    pub token: String,
}

impl Auth {
    /// Gives whether the user is an admin, as the first one always is. With no password it needs a key or a certificate.
    pub async fn add_user(&self, name: &UserName, password: Option<&str>, admin: bool) -> Result<bool, ChangeError> {
        let credentials = hash(password).await?.unwrap_or_default();
        self.change(|access| Ok((access.add_user(name, admin, credentials.clone())?, admin || access.users.is_empty())))
            .await
    }

    /// `None` leaves that part as it is.
    pub async fn change_user(
        &self,
        name: &UserName,
        password: Option<&str>,
        admin: Option<bool>,
    ) -> Result<(), ChangeError> {
        let credentials = hash(password).await?;
        self.change(|access| Ok((access.change_user(name, admin, credentials.clone())?, ()))).await
    }

    /// With its keys, ACLs and quota. Removing the only user leaves the cluster open.
    pub async fn remove_user(&self, name: &UserName) -> Result<(), ChangeError> {
        self.change(|access| Ok((access.remove_user(name)?, ()))).await
    }

    pub async fn add_key(&self, user: &UserName, label: &str) -> Result<NewKey, ChangeError> {
        let (id, key, token) = keys::generate(user.clone(), label.to_owned());
        self.change(|access| Ok((access.add_key(&id, &key)?, ()))).await?;
        Ok(NewKey { id, token })
    }

    pub async fn remove_key(&self, id: &KeyId) -> Result<(), ChangeError> {
        self.change(|access| Ok((access.remove_key(id)?, ()))).await
    }

    /// All or none. One that is there already is no error.
    pub async fn add_acls(&self, acls: &[Acl]) -> Result<(), ChangeError> {
        self.change(|access| {
            let (changes, outcomes) = plan_each(access, acls, |draft, acl| Ok((draft.add_acl(acl)?, ())));
            Ok((changes, outcomes.into_iter().collect::<Result<(), _>>()?))
        })
        .await
    }

    /// Gives those that were removed.
    pub async fn remove_acls(&self, filter: &AclFilter) -> Result<Vec<Acl>, ChangeError> {
        self.change(|access| Ok(access.remove_acls(filter))).await
    }

    /// [`Principal::Anyone`] stands for the default. A quota with no rates is removed.
    pub async fn set_quota(&self, owner: &Principal, quota: Quota) -> Result<(), ChangeError> {
        self.change(|access| Ok((access.set_quota(owner, quota)?, ()))).await
    }

    /// Plans each item as the earlier ones leave things, and commits those that pass together. A dry run only plans.
    pub async fn change_each<Item, Outcome, Error>(
        &self,
        items: &[Item],
        dry_run: bool,
        plan: impl Fn(&Access, &Item) -> Result<(Vec<AccessChange>, Outcome), Error>,
    ) -> Result<Vec<Result<Outcome, Error>>, MetadataError> {
        self.commit(|access| {
            let (changes, outcomes) = plan_each(access, items, &plan);
            (if dry_run { Vec::new() } else { changes }, outcomes)
        })
        .await
    }

    async fn change<T>(
        &self,
        plan: impl Fn(&Access) -> Result<(Vec<AccessChange>, T), AccessError>,
    ) -> Result<T, ChangeError> {
        let outcome = self.commit(|access| match plan(access) {
            Ok((changes, outcome)) => (changes, Ok(outcome)),
            Err(error) => (Vec::new(), Err(error)),
        });
        Ok(outcome.await??)
    }

    async fn commit<T>(&self, plan: impl Fn(&Access) -> (Vec<AccessChange>, T)) -> Result<T, MetadataError> {
        let metadata = &self.0.metadata;
        let update = metadata.update(|catalog| {
            let (changes, outcome) = plan(&catalog.access);
            Ok((changes.into_iter().map(Change::Access).collect(), outcome))
        });
        let outcome = update.await?;
        metadata.spread().await;
        Ok(outcome)
    }
}

fn plan_each<Item, Outcome, Error>(
    access: &Access,
    items: &[Item],
    plan: impl Fn(&Access, &Item) -> Result<(Vec<AccessChange>, Outcome), Error>,
) -> (Vec<AccessChange>, Vec<Result<Outcome, Error>>) {
    let (mut draft, mut accepted) = (access.clone(), Vec::new());
    let outcomes = Vec::from_iter(items.iter().map(|item| {
        let (changes, outcome) = plan(&draft, item)?;
        changes.iter().cloned().for_each(|change| draft.apply(change));
        accepted.extend(changes);
        Ok(outcome)
    }));
    (accepted, outcomes)
}

async fn hash(password: Option<&str>) -> Result<Option<BTreeMap<ScramHash, Credential>>, AccessError> {
    let Some(password) = password.map(str::to_owned) else { return Ok(None) };
    if !(1..=PASSWORD_BYTES_MAX).contains(&password.len()) || password.contains('\0') {
        return Err(AccessError::Password(PASSWORD_BYTES_MAX));
    }
    Ok(Some(unblock(move || scram::credentials(&password)).await))
}
