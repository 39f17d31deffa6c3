//! Tables in the catalog.

use serde::{Deserialize, Serialize};

use super::CatalogError;
use super::plan::Draft;
use crate::manifest::{KeyError, Manifest, Name, TableSpec};

/// Every node holds each of them.
const TABLES_MAX: usize = 256;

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
        if self.after.tables.len() > TABLES_MAX {
            return Err(KeyError::new("tables", format!("a cluster has at most {TABLES_MAX}")));
        }
        Ok(())
    }
}
