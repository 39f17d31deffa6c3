//! The routes under `/schemas`.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use futures::stream;

use super::json::{Place, ShownSchema, ShownVersion};
use super::query::{Asked, Format};
use super::refusal::{Code, Refusal};
use super::rights::{sees, sees_schema};
use crate::auth::Pass;
use crate::cluster::catalog::schemas::{Schema, SchemaId, Schemas, Subject};
use crate::registry::{SchemaRegistry, Version};

type Registry = State<SchemaRegistry>;

/// The list can be as large as the registry, so each version is written when the client is ready for it.
pub async fn list(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<Body, Refusal> {
    if asked.format != Format::Text {
        return Err(Refusal::unsupported("a format in a list"));
    }
    let schemas = registry.current().await?;
    let subjects = schemas.subjects.iter();
    let subjects = subjects.filter(|(it, _)| it.as_str().starts_with(&asked.subject_prefix) && sees(&pass, it));
    let versions = asked.page(subjects.flat_map(|(subject, all)| {
        let shown = Vec::from_iter(all.iter().filter(|(_, it)| asked.shows(it.deleted)));
        let first = if asked.latest_only { shown.len().saturating_sub(1) } else { 0 };
        Vec::from_iter(shown[first..].iter().map(|&(&number, &it)| Version::of(&schemas, subject, number, it)))
    }));
    let items = versions.into_iter().enumerate().map(|(index, version)| {
        serde_json::to_string(&ShownVersion::of(version)).map(|item| if index == 0 { item } else { format!(",{item}") })
    });
    let pieces = [Ok("[".to_owned())].into_iter().chain(items).chain([Ok("]".to_owned())]);
    Ok(Body::from_stream(stream::iter(pieces)))
}

pub async fn by_id(
    registry: Registry,
    pass: Extension<Pass>,
    Path(id): Path<String>,
    asked: Asked,
) -> Result<Json<ShownSchema>, Refusal> {
    show(&registry, &pass, &id, with_id, asked.format).await.map(Json)
}

pub async fn by_guid(
    registry: Registry,
    pass: Extension<Pass>,
    Path(guid): Path<String>,
    asked: Asked,
) -> Result<Json<ShownSchema>, Refusal> {
    show(&registry, &pass, &guid, with_guid, asked.format).await.map(Json)
}

pub async fn text(
    registry: Registry,
    pass: Extension<Pass>,
    id: Path<String>,
    asked: Asked,
) -> Result<String, Refusal> {
    Ok(by_id(registry, pass, id, asked).await?.0.schema)
}

pub async fn subjects(
    registry: Registry,
    pass: Extension<Pass>,
    Path(id): Path<String>,
    asked: Asked,
) -> Result<Json<Vec<Subject>>, Refusal> {
    let places = places(&registry, &pass, &id, &asked).await?;
    Ok(Json(asked.page(BTreeSet::from_iter(places.into_iter().map(|place| place.subject)))))
}

pub async fn versions(
    registry: Registry,
    pass: Extension<Pass>,
    Path(id): Path<String>,
    asked: Asked,
) -> Result<Json<Vec<Place>>, Refusal> {
    Ok(Json(asked.page(places(&registry, &pass, &id, &asked).await?)))
}

async fn places(registry: &SchemaRegistry, pass: &Pass, id: &str, asked: &Asked) -> Result<Vec<Place>, Refusal> {
    let schemas = registry.current().await?;
    let id = find(&schemas, pass, id, with_id)?.id;
    let holders = schemas.registrations().filter(|(_, _, it)| it.id == id && asked.shows(it.deleted));
    let seen = holders.filter(|(subject, ..)| sees(pass, subject));
    Ok(seen.map(|(subject, version, _)| Place { subject: subject.clone(), version }).collect())
}

type Finder = for<'a> fn(&'a Schemas, &str) -> Option<&'a Arc<Schema>>;

fn with_id<'a>(schemas: &'a Schemas, id: &str) -> Option<&'a Arc<Schema>> {
    schemas.by_id(SchemaId(id.parse().ok()?))
}

fn with_guid<'a>(schemas: &'a Schemas, guid: &str) -> Option<&'a Arc<Schema>> {
    schemas.by_guid(guid.parse().ok()?)
}

/// Only one that this node does not have takes a majority.
async fn show(
    registry: &SchemaRegistry,
    pass: &Pass,
    key: &str,
    finder: Finder,
    format: Format,
) -> Result<ShownSchema, Refusal> {
    let local = registry.local();
    let schemas = if find(&local, pass, key, finder).is_ok() { local } else { registry.current().await? };
    ShownSchema::of(find(&schemas, pass, key, finder)?).formatted(format, registry, &schemas).await
}

fn find<'a>(schemas: &'a Schemas, pass: &Pass, key: &str, finder: Finder) -> Result<&'a Schema, Refusal> {
    let found = finder(schemas, key).filter(|schema| sees_schema(pass, schemas, schema.id));
    found.map(Arc::as_ref).ok_or_else(|| {
        let scope = if pass.is_admin() { "" } else { " in a subject that this user may describe" };
        Refusal::new(Code::NO_SCHEMA, format!("no schema {key}{scope}"))
    })
}
