//! Checks pipelines against the tables and indexes that they draw on.

use super::{Catalog, Kind, Pipeline};
use crate::manifest::{KeyError, RetrieveSpec, Suggestion};

/// Every node holds each of them.
const TABLES_MAX: usize = 256;
const INDEXES_MAX: usize = 64;

impl Catalog {
    /// Goes over every pipeline, since a change to an index can be a fault in one that the manifest leaves out.
    pub(super) fn check_sources(&self) -> Result<(), KeyError> {
        if self.tables.len() > TABLES_MAX {
            return Err(KeyError::new("tables", format!("a cluster has at most {TABLES_MAX}")));
        } else if self.indexes.len() > INDEXES_MAX {
            return Err(KeyError::new("indexes", format!("a cluster has at most {INDEXES_MAX}")));
        }
        for pipeline in self.pipelines.values() {
            self.check_lookups(pipeline)?;
            pipeline.spec.retrieve.iter().try_for_each(|retrieve| self.check_retrieval(pipeline, retrieve))?;
        }
        Ok(())
    }

    fn check_lookups(&self, pipeline: &Pipeline) -> Result<(), KeyError> {
        for (name, table) in pipeline.spec.lookup.iter().filter_map(|(name, it)| Some((name, it.table()?))) {
            let blame = |error| KeyError::new(format!("pipelines.{}.lookup.{name}.table", pipeline.name), error);
            self.find(Kind::Table, table.as_str()).map_err(blame)?;
        }
        Ok(())
    }

    fn check_retrieval(&self, pipeline: &Pipeline, retrieve: &RetrieveSpec) -> Result<(), KeyError> {
        let key = |key: &str| format!("pipelines.{}.{key}", pipeline.name);
        let found = self.find(Kind::Index, retrieve.index.as_str());
        let name = found.map_err(|error| KeyError::new(key("retrieve.index"), error))?;
        let index = &self.indexes[name].spec;
        if index.tenant.is_some() && pipeline.spec.tenant.is_none() {
            let problem = format!(
                "index {name:?} is searched for one tenant at a time, and this pipeline's records have none; \
                 add one, as in tenant = \"headers.tenant\""
            );
            return Err(KeyError::new(key("retrieve"), problem));
        }
        let Some(field) = retrieve.filter.keys().find(|field| !index.metadata.contains_key(*field)) else {
            return Ok(());
        };
        let fields = Vec::from_iter(index.metadata.keys().map(String::as_str));
        let help = match Suggestion::among(field, fields.iter().copied()) {
            near if near.is_some() => near.to_string(),
            _ if fields.is_empty() => format!("; give it one, as in metadata = {{ {field} = \"value.{field}\" }}"),
            _ => format!("; it has {}", fields.join(", ")),
        };
        let problem = format!("index {name:?} has no metadata field {field:?}{help}");
        Err(KeyError::new(key(&format!("retrieve.filter.{field}")), problem))
    }
}
