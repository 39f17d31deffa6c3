//! `GET /api/tables/NAME/rows/KEY`: one row, as a pipeline's look-up would find it.

use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Extension, Json, Router};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use fatwood_storage::Offset;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::error::{ErrorBody, ErrorKind};
use super::manners::{self, Turns};
use super::rights::denial;
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::Metadata;
use crate::cluster::catalog::Kind;
use crate::context::follow::Standing;
use crate::context::tables::{Row, RowError, Table, Tables};
use crate::record::Decoded;
use crate::telemetry::Health;

/// For a table that is being built, or whose topic has no leader.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Shelf {
    tables: Tables,
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyOptions {
    key: Option<String>,
    key_base64: Option<String>,
}

#[derive(Deserialize)]
struct Place {
    name: String,
    key: Option<String>,
}

#[derive(Serialize)]
struct ShownRow {
    partition: u32,
    offset: Offset,
    timestamp: i64,
    value: Decoded,
}

pub fn routes(tables: Tables, metadata: Metadata) -> Router {
    Router::new()
        .route("/api/tables/{name}/rows", get(show))
        .route("/api/tables/{name}/rows/{*key}", get(show))
        .route_layer(from_fn_with_state(Turns::default(), manners::ration))
        .with_state(Shelf { tables, metadata })
}

async fn show(
    State(shelf): State<Shelf>,
    pass: Extension<Pass>,
    Path(Place { name, key }): Path<Place>,
    Query(options): Query<KeyOptions>,
) -> Result<Json<ShownRow>, ErrorBody> {
    let table = shelf.table(&pass, &name).await?;
    let Ok(found) = timeout(PATIENCE, table.row(&options.key(key)?)).await else {
        return Err(not_ready(&pass, &name, table.standing()));
    };
    // The wait may have been long enough for the right to be revoked.
    require(&pass, &name, Some(&table))?;
    match found {
        Ok(Some(Row { value, partition, offset, timestamp })) => {
            Ok(Json(ShownRow { partition, offset, timestamp, value }))
        }
        Ok(None) => Err(ErrorBody::new(ErrorKind::NotFound, format!("the table {name:?} has no row with this key"))),
        Err(error @ RowError::Undecodable { .. }) => Err(ErrorBody::new(ErrorKind::Conflict, error)),
        Err(error @ RowError::Ended(_)) => Err(ErrorBody::new(ErrorKind::Unavailable, error)),
    }
}

impl Shelf {
    async fn table(&self, pass: &Pass, name: &str) -> Result<Table, ErrorBody> {
        // It may just have been made through another node.
        let is_current = self.tables.get(name).is_some() || self.metadata.catch_up().await;
        let table = self.tables.get(name);
        require(pass, name, table.as_ref())?;
        table.ok_or_else(|| match self.metadata.catalog().find(Kind::Table, name) {
            Err(unknown) if is_current => unknown.into(),
            _ => ErrorBody::new(
                ErrorKind::Unavailable,
                format!("this node cannot tell yet if there is a table {name:?}"),
            ),
        })
    }
}

impl KeyOptions {
    fn key(self, in_path: Option<String>) -> Result<Vec<u8>, ErrorBody> {
        let invalid = |advice| ErrorBody::new(ErrorKind::Invalid, advice);
        match (in_path, self.key, self.key_base64) {
            (Some(key), None, None) | (None, Some(key), None) => Ok(key.into_bytes()),
            (None, None, Some(key)) => (BASE64_STANDARD.decode(&key).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(&key)))
                .map_err(|_| invalid("key_base64 is not Base64; in a query, write + as %2B")),
            _ => Err(invalid("give the key once: after /rows/, as ?key= or as ?key_base64=")),
        }
    }
}

/// Only an admin learns whether there is such a table.
fn require(pass: &Pass, name: &str, table: Option<&Table>) -> Result<(), ErrorBody> {
    let reads = |table: &Table| pass.allows(Operation::Read, Resource::Topic(table.spec().topic.as_str()));
    if pass.is_admin() || table.is_some_and(reads) {
        return Ok(());
    }
    Err(denial(&format!("the right read on the topic of a table {name:?}")))
}

fn not_ready(pass: &Pass, name: &str, Standing { health, lag, .. }: Standing) -> ErrorBody {
    let cause = match health {
        Health::Waiting { reason: cause } | Health::Failed { error: cause } if pass.is_admin() => cause,
        Health::Waiting { .. } | Health::Failed { .. } => "an admin can see the cause".to_owned(),
        _ if lag > 0 => format!("it is {lag} offsets behind"),
        _ => "it has not heard from the topic's leaders".to_owned(),
    };
    ErrorBody::new(ErrorKind::Unavailable, format!("this node's copy of the table {name:?} has not caught up: {cause}"))
}
