//! Plans a change of the settings of a subject, or of the whole registry.

use super::RegistryError;
use super::error::Prohibition;
use crate::cluster::catalog::schemas::{Compatibility, Mode, SchemaChange, Schemas, Settings, Subject, Usage};

#[derive(Clone, Copy, Debug)]
pub enum Adjustment {
    /// `None` leaves that one as it is.
    Configure {
        compatibility: Option<Compatibility>,
        normalize: Option<bool>,
    },
    Unconfigure,
    /// `None` takes it away.
    Mode {
        mode: Option<Mode>,
        force: bool,
    },
}

impl Adjustment {
    /// Also gives the settings as they were.
    pub(super) fn plan(
        self,
        schemas: &Schemas,
        subject: Option<&Subject>,
    ) -> Result<(Vec<SchemaChange>, Settings), RegistryError> {
        let own = subject.map_or(Some(&schemas.global), |subject| schemas.settings.get(subject));
        let (old, mode_in_force) = (own.copied().unwrap_or_default(), schemas.settings_for(subject).mode);
        let has_schemas = || match subject {
            Some(subject) => schemas.live(subject.as_str()).next().is_some(),
            None => schemas.registrations().any(|(.., it)| !it.deleted),
        };
        let new = match self {
            Adjustment::Mode { mode: Some(Mode::Import), force: false }
                if mode_in_force != Some(Mode::Import) && has_schemas() =>
            {
                return Err(Prohibition::NotEmpty.into());
            }
            Adjustment::Mode { mode, .. } => Settings { mode, ..old },
            _ if mode_in_force == Some(Mode::ReadOnly) => return Err(Prohibition::ReadOnly.into()),
            Adjustment::Configure { compatibility, normalize } => {
                Settings { compatibility, normalize, mode: None }.or(old)
            }
            Adjustment::Unconfigure => Settings { mode: old.mode, ..Settings::default() },
        };
        if new == old {
            return Ok((Vec::new(), old));
        }
        if own.is_none() && schemas.settings.len() >= Usage::MAX.subjects {
            return Err(Prohibition::Full { limit: Usage::MAX.subjects, what: "subjects with settings" }.into());
        }
        Ok((vec![SchemaChange::PutSettings(subject.cloned(), new)], old))
    }
}
