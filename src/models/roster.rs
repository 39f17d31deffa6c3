//! The catalog's models by name, each loaded or with the reason why not.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::{Key, Library, LoadedModel};
use crate::cluster::catalog::Catalog;
use crate::manifest::Name;
use crate::telemetry::Health;

pub struct Roster {
    library: Library,
    models: Mutex<BTreeMap<Name, Result<LoadedModel, Health>>>,
}

impl Roster {
    pub fn new(library: Library) -> Roster {
        Roster { library, models: Mutex::default() }
    }

    pub fn get(&self, name: &Name) -> Result<LoadedModel, Health> {
        self.models.lock().get(name).cloned().unwrap_or(Err(Health::Starting))
    }

    /// Loads the models of `catalog`, also those that failed before, and unloads all others.
    pub async fn reconcile(&self, catalog: &Catalog) {
        let wanted = Key::all_of(catalog);
        for (name, model) in &catalog.models {
            let loaded = self.library.load(model.into(), &wanted).await;
            let loaded = loaded.map_err(|error| {
                let health = Health::Failed { error: error.to_string() };
                if self.get(name).err().as_ref() != Some(&health) {
                    tracing::error!(model = %name, "{error}");
                }
                health
            });
            self.models.lock().insert(name.clone(), loaded);
        }
        self.models.lock().retain(|name, _| catalog.models.contains_key(name));
        self.library.retain(&wanted);
    }
}
