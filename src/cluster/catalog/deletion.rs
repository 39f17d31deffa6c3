//! Plans deletions, and refuses those of what something else still needs.

use super::{Aide, AideError, Catalog, CatalogError, Change, Chore, Kind, Pipeline};
use crate::manifest::Name;

impl Catalog {
    pub fn delete_topic(&self, name: &str) -> Result<Vec<Change>, CatalogError> {
        self.delete(Kind::Topic, name)
    }

    pub fn delete(&self, kind: Kind, name: &str) -> Result<Vec<Change>, CatalogError> {
        let name = self.find(kind, name)?.clone();
        match kind {
            Kind::Pipeline => return self.delete_pipeline(&self.pipelines[&name]),
            Kind::Topic if name.is_internal() => return Err(CatalogError::Internal(name)),
            Kind::Topic => self.check_unmirrored(&name).and_then(|()| self.check_no_table_follows(&name))?,
            Kind::Model => self.check_no_adapter_follows(&name)?,
            Kind::Mirror | Kind::Table | Kind::Index => {}
        }
        match self.pipelines.values().find(|pipeline| self.needs(pipeline, kind, &name)) {
            Some(user) => Err(in_use(kind, name, user)),
            None if kind == Kind::Index => Ok(self.remove_index(&self.indexes[&name])),
            None => Ok(vec![Change::Remove(kind, name)]),
        }
    }

    fn needs(&self, pipeline: &Pipeline, kind: Kind, name: &Name) -> bool {
        match kind {
            Kind::Topic => pipeline.uses(name),
            Kind::Model => self.models_of(pipeline).any(|model| model == name),
            Kind::Table => pipeline.spec.tables().any(|table| table == name),
            Kind::Index => pipeline.spec.index() == Some(name),
            Kind::Pipeline | Kind::Mirror => false,
        }
    }

    fn check_no_table_follows(&self, topic: &Name) -> Result<(), CatalogError> {
        let Some(table) = self.tables.values().find(|table| table.spec.topic == *topic) else { return Ok(()) };
        Err(CatalogError::InUse { kind: Kind::Topic, name: topic.clone(), by: Kind::Table, user: table.name.clone() })
    }

    /// Its aides go with it. Of those, only a replay's can go by itself.
    fn delete_pipeline(&self, pipeline: &Pipeline) -> Result<Vec<Change>, CatalogError> {
        let name = pipeline.name.clone();
        match (&pipeline.aide, pipeline.replay()) {
            (Some(aide), Some(number)) => self.cancel_replay(&self.pipelines[&aide.of], number),
            (Some(Aide { of, chore: Chore::Embed }), None) => {
                Err(AideError::Embedding { name, index: of.clone() }.into())
            }
            (Some(Aide { of, chore }), None) => {
                let cause = if *chore == Chore::Join { "feedback" } else { "the shadow" };
                Err(AideError::Dependent { name, of: of.clone(), cause }.into())
            }
            (None, _) => {
                let gone = self.aides_of(&pipeline.name).chain([pipeline]);
                let gone = gone.map(|it| Change::Remove(Kind::Pipeline, it.name.clone()));
                Ok(gone.chain(self.abandon_replays(pipeline, "its pipeline was deleted")).collect())
            }
        }
    }
}

/// An aide is not its users' to delete, so what it works for is named in its place.
fn in_use(kind: Kind, name: Name, user: &Pipeline) -> CatalogError {
    let of = user.aide.as_ref().map_or(&user.name, |aide| &aide.of).clone();
    let by = if user.index().is_some() { Kind::Index } else { Kind::Pipeline };
    match user.replay() {
        Some(number) => AideError::Replaying { kind, name, of, number }.into(),
        None => CatalogError::InUse { kind, name, by, user: of },
    }
}
