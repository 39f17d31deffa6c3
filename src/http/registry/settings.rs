//! The routes under `/config` and `/mode`. With no subject they are about the whole registry.

use axum::extract::State;
use axum::{Extension, Json};

use super::body::Upload;
use super::json::{ConfigBody, Configured, ModeBody, ShownConfig};
use super::query::Asked;
use super::refusal::{Code, Refusal};
use super::rights::require;
use crate::auth::{Operation, Pass};
use crate::cluster::catalog::schemas::Settings;
use crate::registry::{Adjustment, SchemaRegistry};

type Registry = State<SchemaRegistry>;

pub async fn config(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<Json<ShownConfig>, Refusal> {
    match read(&registry, &pass, &asked).await? {
        (own, in_force) if asked.default_to_global || is_configured(own, &asked) => Ok(show(in_force)),
        _ => Err(lacks(Code::NO_OWN_CONFIG, &asked, "compatibility level")),
    }
}

pub async fn configure(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
    mut upload: Upload,
) -> Result<Json<Configured>, Refusal> {
    require(&pass, Operation::AlterConfigs, asked.subject.as_ref())?;
    let configured = upload.read::<ConfigBody>(Code::INVALID_LEVEL).await?.parse()?;
    let Configured { compatibility, normalize } = configured;
    adjust(&registry, &pass, &asked, Adjustment::Configure { compatibility, normalize }).await?;
    Ok(Json(configured))
}

pub async fn unconfigure(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
) -> Result<Json<ShownConfig>, Refusal> {
    match adjust(&registry, &pass, &asked, Adjustment::Unconfigure).await? {
        old if !is_configured(old, &asked) => Err(lacks(Code::NO_SUBJECT, &asked, "compatibility level")),
        old if asked.subject.is_some() => Ok(show(old.or(registry.local().global))),
        old => Ok(show(old)),
    }
}

pub async fn mode(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<Json<ModeBody>, Refusal> {
    let (own, in_force) = read(&registry, &pass, &asked).await?;
    if own.mode.is_none() && asked.subject.is_some() && !asked.default_to_global {
        return Err(lacks(Code::NO_OWN_MODE, &asked, "mode"));
    }
    Ok(Json(ModeBody { mode: in_force.mode.unwrap_or_default() }))
}

pub async fn set_mode(
    registry: Registry,
    pass: Extension<Pass>,
    asked: Asked,
    mut upload: Upload,
) -> Result<Json<ModeBody>, Refusal> {
    require(&pass, Operation::AlterConfigs, asked.subject.as_ref())?;
    let mode = upload.read::<ModeBody<String>>(Code::INVALID_MODE).await?.parse()?;
    adjust(&registry, &pass, &asked, Adjustment::Mode { mode: Some(mode), force: asked.force }).await?;
    Ok(Json(ModeBody { mode }))
}

pub async fn unset_mode(registry: Registry, pass: Extension<Pass>, asked: Asked) -> Result<Json<ModeBody>, Refusal> {
    match adjust(&registry, &pass, &asked, Adjustment::Mode { mode: None, force: false }).await?.mode {
        None if asked.subject.is_some() => Err(lacks(Code::NO_SUBJECT, &asked, "mode")),
        old => Ok(Json(ModeBody { mode: old.unwrap_or_default() })),
    }
}

/// The subject's own settings, and those in force for it.
async fn read(registry: &SchemaRegistry, pass: &Pass, asked: &Asked) -> Result<(Settings, Settings), Refusal> {
    let subject = asked.subject.as_ref();
    require(pass, Operation::DescribeConfigs, subject)?;
    let schemas = registry.current().await?;
    let own = subject.and_then(|subject| schemas.settings.get(subject).copied());
    Ok((own.unwrap_or_default(), schemas.settings_for(subject)))
}

/// Gives the settings as they were.
async fn adjust(
    registry: &SchemaRegistry,
    pass: &Pass,
    asked: &Asked,
    change: Adjustment,
) -> Result<Settings, Refusal> {
    require(pass, Operation::AlterConfigs, asked.subject.as_ref())?;
    Ok(registry.adjust(asked.subject.as_ref(), change).await?)
}

/// The whole registry always is, if only by default.
fn is_configured(own: Settings, asked: &Asked) -> bool {
    asked.subject.is_none() || own.compatibility.is_some() || own.normalize.is_some()
}

fn show(settings: Settings) -> Json<ShownConfig> {
    Json(ShownConfig { compatibility_level: settings.compatibility.unwrap_or_default(), normalize: settings.normalize })
}

fn lacks(code: Code, asked: &Asked, setting: &str) -> Refusal {
    Refusal::new(code, format!("subject {:?} has no {setting} of its own", asked.subject()))
}
