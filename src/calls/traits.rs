//! What a model has turned out to be, as any node that has loaded it knows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fatwood_engine::Task;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::{Parts, models};
use crate::cluster::catalog::Model;
use crate::cluster::peers::Call;
use crate::manifest::Name;

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Serialize, Deserialize)]
pub struct Traits {
    pub task: Task,
    pub labels: Vec<String>,
    pub version: Arc<str>,
    /// Whether it can be asked now.
    pub is_sound: bool,
}

pub struct Inquirer {
    parts: Arc<Parts>,
    /// What other nodes have said, with the declaration that it holds for.
    told: Mutex<HashMap<Name, (Model, Traits)>>,
}

#[derive(Serialize, Deserialize)]
struct Inquiry(Model);

impl Call for Inquiry {
    const NAME: &'static str = "calls.inquiry";
    type Answer = Option<Traits>;
}

impl Inquirer {
    /// Also answers other nodes from now on.
    pub fn start(parts: &Arc<Parts>) -> Inquirer {
        let own = parts.clone();
        parts.site.metadata.peers().answer(move |_, Inquiry(model)| {
            let is_declared = own.site.metadata.catalog().models.get(&model.name) == Some(&model);
            let is_current = is_declared && !own.roster.is_changing(&model.name);
            std::future::ready(here(&own, &model.name).filter(|_| is_current))
        });
        Inquirer { parts: parts.clone(), told: Mutex::default() }
    }

    /// Spares a call the round trip, so `is_sound` may be old.
    pub async fn recall(&self, model: &Model) -> Option<Traits> {
        let told = || self.told.lock().get(&model.name).filter(|(of, _)| of == model).map(|(_, traits)| traits.clone());
        match here(&self.parts, &model.name).or_else(told) {
            None => self.inquire(model).await,
            known => known,
        }
    }

    /// Those on a node where it is sound, if there is one.
    pub async fn inquire(&self, model: &Model) -> Option<Traits> {
        let (metadata, mut found) = (&self.parts.site.metadata, here(&self.parts, &model.name));
        for node in models::hosts(&self.parts, &model.name).into_iter().filter(|&node| node != metadata.node()) {
            if found.as_ref().is_some_and(|traits| traits.is_sound) {
                break;
            }
            if let Ok(Ok(Some(traits))) = timeout(PATIENCE, metadata.peers().call(node, Inquiry(model.clone()))).await {
                let (catalog, mut told) = (metadata.catalog(), self.told.lock());
                told.retain(|name, _| catalog.models.contains_key(name));
                told.insert(model.name.clone(), (model.clone(), traits.clone()));
                found = Some(traits);
            }
        }
        found
    }
}

fn here(parts: &Parts, name: &Name) -> Option<Traits> {
    let (loaded, is_sound) = (parts.roster.get(name).ok()?, models::find(parts, name).is_ok());
    Some(Traits {
        task: loaded.model.task(),
        labels: loaded.model.labels().to_vec(),
        version: loaded.version,
        is_sound,
    })
}
