//! Tables in the catalog.

use serde::{Deserialize, Serialize};

use super::CatalogError;
use super::plan::Draft;
use crate::manifest::{KeyError, Manifest, Name, TableSpec};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: Name,
    pub spec: TableSpec,
}

impl Draft<'_> {
    pub(super) fn put_tables(&mut self, manifest: &Manifest) -> Result<(), KeyError> {
        for (name, spec) in &manifest.tables {
            if spec.topic.is_internal() {
                return Err(KeyError::new(format!("tables.{name}.topic"), CatalogError::Internal(spec.topic.clone())));
            }
            self.after.tables.insert(name.clone(), Table { name: name.clone(), spec: spec.clone() });
        }
        Ok(())
    }
}
