//! Whether a node may be open to all while there are no users, and how it comes by its first.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Secret, SettingsError};
use crate::auth::{AccessError, Anonymous, Auth, ChangeError, UserName};
use crate::cluster::Metadata;

pub const ADMIN: &str = "admin";

#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    /// Unless anonymous clients are allowed there.
    exposure: Option<Exposure>,
    password: Option<Source>,
    resets_admin: bool,
}

/// A listener beyond loopback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exposure {
    pub flag: &'static str,
    pub address: SocketAddr,
}

#[derive(Clone, Debug, PartialEq)]
enum Source {
    /// Read only when it is needed, so that it can be deleted after the first start.
    File(PathBuf),
    Variable(Secret),
}

impl Exposure {
    pub(super) fn among(listeners: [(&'static str, Option<SocketAddr>); 3]) -> Option<Exposure> {
        let mut all = listeners.into_iter().filter_map(|(flag, address)| Some(Exposure { flag, address: address? }));
        all.find(|listener| !listener.address.ip().is_loopback())
    }
}

impl Admission {
    pub(super) fn new(
        exposure: Option<Exposure>,
        password_file: Option<PathBuf>,
        resets_admin: bool,
    ) -> Result<Admission, SettingsError> {
        let in_variable = || Secret::in_variable("FATWOOD_ADMIN_PASSWORD").map(Source::Variable);
        match password_file.map(Source::File).or_else(in_variable) {
            None if resets_admin => Err(SettingsError::ResetWithoutPassword),
            password => Ok(Admission { exposure, password, resets_admin }),
        }
    }

    pub fn admin_password(&self) -> Result<Option<Secret>, SettingsError> {
        let read = |source: &Source| match source {
            Source::File(path) => Secret::read(path),
            Source::Variable(password) => Ok(password.clone()),
        };
        self.password.as_ref().map(read).transpose()
    }

    /// Refuses what is sure to fail, before anything is made. A folder that has been used may hold users, and so may
    /// a cluster that is to be joined.
    pub fn check_ahead(&self, data: &Path, joins: bool) -> Result<(), SettingsError> {
        let is_new = !joins && matches!(Metadata::folder(data).try_exists(), Ok(false));
        if is_new { self.first_password().map(drop) } else { Ok(()) }
    }

    pub(super) fn anonymous(&self) -> Anonymous {
        if self.exposure.is_some() || self.password.is_some() { Anonymous::Nowhere } else { Anonymous::Anywhere }
    }

    /// Makes or resets the admin if that is due. The catalog must be current.
    pub(super) async fn enforce(&self, auth: &Auth) -> Result<()> {
        let password = match auth.has_users() {
            false => self.first_password()?,
            true if self.resets_admin => self.admin_password()?,
            true => None,
        };
        let Some(Secret(password)) = password else { return Ok(()) };
        let name: UserName = ADMIN.parse()?;
        match auth.add_user(&name, Some(&password), true).await {
            Ok(_) => tracing::info!("made the user {name:?}"),
            Err(ChangeError::Refused(AccessError::UserExists(_))) if self.resets_admin => {
                auth.change_user(&name, Some(&password), Some(true)).await?;
                tracing::warn!("reset the password of {name:?}; leave out --reset-admin from now on");
            }
            // Another node was started with it at the same time.
            Err(ChangeError::Refused(AccessError::UserExists(_))) => {}
            Err(ChangeError::Refused(error)) => return Err(SettingsError::AdminPassword(error.to_string()).into()),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// For a cluster with no users. `None` if it may stay so.
    fn first_password(&self) -> Result<Option<Secret>, SettingsError> {
        match (self.admin_password()?, self.exposure) {
            (None, Some(exposure)) => Err(SettingsError::Exposed(exposure)),
            (password, _) => Ok(password),
        }
    }
}
