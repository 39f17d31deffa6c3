//! AlterConfigs and IncrementalAlterConfigs. Each topic changes wholly or not at all.

use super::configs::Configs;
use super::describing::{Subject, subject};
use super::{check_count, find};
use crate::auth::{Operation, Pass};
use crate::cluster::catalog::{Catalog, CatalogError, Change, Topic};
use crate::kafka::broker::directory::Directory;
use crate::kafka::broker::refusal::Refusal;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;

/// Every config that the request leaves out goes back to its default.
pub async fn replace(directory: &Directory, pass: &Pass, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let plan = |catalog: &Catalog, wanted: &ReplacedConfigs| {
        let topic = alterable(catalog, pass, wanted.resource_type, &wanted.name)?;
        check_count(request.resources.len())?;
        let mut configs = Configs::new(catalog.default_settings(topic));
        configs.set_all(&wanted.configs)?;
        Ok((alter(catalog, topic, &configs)?, ()))
    };
    let outcomes = directory.change(&request.resources, request.validate_only, plan).await;
    respond(request.resources.into_iter().map(|wanted| (wanted.resource_type, wanted.name)), outcomes)
}

pub async fn edit(directory: &Directory, pass: &Pass, request: IncrementalAlterConfigsRequest) -> AlterConfigsResponse {
    let plan = |catalog: &Catalog, wanted: &EditedConfigs| {
        let topic = alterable(catalog, pass, wanted.resource_type, &wanted.name)?;
        check_count(request.resources.len())?;
        let mut configs = Configs::of(&topic.settings, catalog.default_settings(topic));
        configs.edit(&wanted.edits)?;
        Ok((alter(catalog, topic, &configs)?, ()))
    };
    let outcomes = directory.change(&request.resources, request.validate_only, plan).await;
    respond(request.resources.into_iter().map(|wanted| (wanted.resource_type, wanted.name)), outcomes)
}

fn alterable<'a>(catalog: &'a Catalog, pass: &Pass, resource_type: i8, name: &str) -> Result<&'a Topic, Refusal> {
    match subject(pass, Operation::AlterConfigs, resource_type, name)? {
        Subject::Topic => find(catalog, name),
        Subject::Broker => {
            let message = "a broker's configs are read-only; set them on each topic, or see `fatwood serve --help`";
            Err(Refusal::new(ErrorCode::INVALID_REQUEST, message))
        }
    }
}

fn alter(catalog: &Catalog, topic: &Topic, configs: &Configs) -> Result<Vec<Change>, Refusal> {
    catalog.alter_topic(topic, configs.settings()?).map_err(|error| match error {
        CatalogError::Manifest(error) => Refusal::new(ErrorCode::INVALID_CONFIG, error.problem),
        error => error.into(),
    })
}

fn respond(names: impl Iterator<Item = (i8, String)>, outcomes: Vec<Result<(), Refusal>>) -> AlterConfigsResponse {
    let resources = names.zip(outcomes).map(|((resource_type, name), outcome)| {
        let ((), error, error_message) = Refusal::spread(outcome);
        AlteredConfigs { error, error_message, resource_type, name }
    });
    AlterConfigsResponse { resources: resources.collect(), ..Default::default() }
}
