//! The routes under `/subjects` and `/compatibility`.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::body::Upload;
use super::json::{Registered, SchemaBody, ShownVersion, Verdict};
use super::query::Asked;
use super::refusal::{Code, Refusal};
use super::rights::{denied, require, sees};
use crate::auth::{Operation, Pass};
use crate::cluster::catalog::schemas::{SchemaId, Schemas, Subject, VersionNumber};
use crate::registry::{Deletion, Pick, SchemaRegistry, Submission, Version, Wish};

type Registry = State<SchemaRegistry>;

pub async fn list(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<Json<Vec<Subject>>, Refusal> {
    let schemas = registry.current().await?;
    let shown = schemas.subjects.iter().filter(|(subject, versions)| {
        subject.as_str().starts_with(&asked.subject_prefix)
            && asked.shows(versions.values().all(|it| it.deleted))
            && sees(&pass, subject)
    });
    Ok(Json(asked.page(shown.map(|(subject, _)| subject.clone()))))
}

pub async fn versions(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
) -> Result<Json<Vec<VersionNumber>>, Refusal> {
    require(&pass, Operation::Describe, Some(asked.subject()))?;
    let schemas = registry.current().await?;
    let all = Version::all(&schemas, asked.subject(), asked.deleted || asked.deleted_only)?;
    Ok(Json(asked.page(all.iter().filter(|it| asked.shows(it.deleted)).map(|it| it.number))))
}

pub async fn version(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<Json<ShownVersion>, Refusal> {
    require(&pass, Operation::Describe, Some(asked.subject()))?;
    let pick = asked.version.unwrap_or(Pick::Latest);
    let find = |schemas: &Schemas| Version::pick(schemas, asked.subject(), pick, asked.deleted);
    // This is how a deserializer follows a reference. What is referred to cannot change, so it needs no majority.
    let local = registry.local();
    let is_pinned =
        asked.deleted && pick != Pick::Latest && find(&local).is_ok_and(|it| !it.referrers(&local).is_empty());
    let schemas = if is_pinned { local } else { registry.current().await? };
    show(&registry, &schemas, find(&schemas)?, &asked).await
}

pub async fn text(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<String, Refusal> {
    Ok(version(registry, pass, asked).await?.0.schema.schema)
}

pub async fn referrers(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
) -> Result<Json<Vec<SchemaId>>, Refusal> {
    require(&pass, Operation::Describe, Some(asked.subject()))?;
    let schemas = registry.current().await?;
    let all =
        Version::pick(&schemas, asked.subject(), asked.version.unwrap_or(Pick::Latest), true)?.referrers(&schemas);
    let live =
        schemas.registrations().filter(|(subject, _, it)| !it.deleted && all.contains(&it.id) && sees(&pass, subject));
    Ok(Json(asked.page(BTreeSet::from_iter(live.map(|(.., it)| it.id)))))
}

pub async fn register(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
    mut upload: Upload,
) -> Result<Json<Registered>, Refusal> {
    let (submission, wish) = receive(&pass, Operation::Write, &asked, &mut upload).await?;
    // Ids are shared by all subjects, and the highest would leave none for the others.
    if (wish.id.is_some() || wish.guid.is_some()) && !pass.is_admin() {
        return Err(denied("the role of an admin, because it gives an id"));
    }
    let Version { number, schema, .. } = registry.register(asked.subject(), submission, wish).await?;
    Ok(Json(Registered { id: schema.id, guid: schema.guid, version: number }))
}

pub async fn look_up(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
    mut upload: Upload,
) -> Result<Json<ShownVersion>, Refusal> {
    let (submission, _) = receive(&pass, Operation::Describe, &asked, &mut upload).await?;
    let schemas = registry.current().await?;
    let version = registry.look_up(&schemas, asked.subject(), submission, asked.deleted).await?;
    show(&registry, &schemas, version, &asked).await
}

pub async fn test(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
    mut upload: Upload,
) -> Result<Json<Verdict>, Refusal> {
    let (submission, _) = receive(&pass, Operation::Describe, &asked, &mut upload).await?;
    let reasons = registry.test(asked.subject(), submission, asked.version).await?;
    Ok(Json(Verdict { is_compatible: reasons.is_empty(), messages: asked.verbose.then_some(reasons) }))
}

pub async fn delete(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<Response, Refusal> {
    require(&pass, Operation::Delete, Some(asked.subject()))?;
    let deletion = Deletion { subject: asked.subject().clone(), version: asked.version, permanent: asked.permanent };
    let versions = registry.delete(&deletion).await?;
    Ok(if asked.version.is_some() { Json(versions[0]).into_response() } else { Json(versions).into_response() })
}

/// Judges again once the body is here, since it may have been held back.
async fn receive(
    pass: &Pass,
    operation: Operation,
    asked: &Asked,
    upload: &mut Upload,
) -> Result<(Submission, Wish), Refusal> {
    require(pass, operation, Some(asked.subject()))?;
    let (submission, wish) = upload.read::<SchemaBody>(Code::INVALID_SCHEMA).await?.parse(asked.normalize)?;
    require(pass, operation, Some(asked.subject()))?;
    submission.references.iter().try_for_each(|to| require(pass, Operation::Describe, Some(&to.subject)))?;
    Ok((submission, wish))
}

async fn show(
    registry: &SchemaRegistry,
    schemas: &Arc<Schemas>,
    version: Version,
    asked: &Asked,
) -> Result<Json<ShownVersion>, Refusal> {
    let mut shown = ShownVersion::of(version);
    shown.schema = shown.schema.formatted(asked.format, registry, schemas).await?;
    Ok(Json(shown))
}
