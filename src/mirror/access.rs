//! Connecting to the far side. The password and the certificates are read anew each time, so they can be replaced.

use std::time::Duration;

use krafka::admin::{AdminClient, ConfigResource};
use krafka::auth::{AuthConfig, TlsConfig};
use krafka::{Kafka, KafkaBuilder};

use super::crew::Crew;
use super::fault::Fault;
use super::secrets::Secrets;
use crate::cluster::unblock;
use crate::manifest::{Mechanism, MirrorSpec};

/// For one request, which may be megabytes on a slow link.
pub const REQUEST_PATIENCE: Duration = Duration::from_secs(60);
/// For a connection and the first answer on it.
const CONNECT_PATIENCE: Duration = Duration::from_secs(20);

pub async fn connect(crew: &Crew, tune: impl FnOnce(KafkaBuilder) -> KafkaBuilder) -> Result<Kafka, Fault> {
    let mirror = &crew.mirror;
    let (spec, secrets) = (mirror.spec.clone(), Secrets::of_node(crew.site.partitions.folder()));
    let security = unblock(move || security(&spec, &secrets)).await?;
    let client = format!("fatwood-mirror-{}", mirror.name);
    let builder = Kafka::builder(&mirror.spec.bootstrap).client_id(client).request_timeout(REQUEST_PATIENCE);
    let connected = tokio::time::timeout(CONNECT_PATIENCE, tune(builder.security(security)).connect()).await;
    Ok(connected.map_err(|_| Fault::Silent(CONNECT_PATIENCE))??)
}

/// The values of a far topic's configs with these names. It has none for a user without the right to see them.
pub async fn configs<const N: usize>(
    admin: &AdminClient,
    topic: &str,
    names: [&str; N],
) -> Result<[Option<String>; N], Fault> {
    let answers = admin.describe_configs([ConfigResource::topic(topic)], Default::default()).await?;
    let entries = match answers.into_values().next() {
        Some(Err(error)) if error.is_retriable() => return Err(error.into()),
        answer => answer.and_then(Result::ok).unwrap_or_default(),
    };
    Ok(names.map(|name| entries.iter().find(|entry| entry.name == name)?.value.clone()))
}

fn security(spec: &MirrorSpec, secrets: &Secrets) -> Result<AuthConfig, Fault> {
    let login = match (&spec.user, spec.sasl.unwrap_or_default()) {
        (None, _) => AuthConfig::plaintext(),
        (Some(user), Mechanism::Plain) => AuthConfig::sasl_plain(user, password(spec, secrets)?),
        (Some(user), Mechanism::ScramSha256) => AuthConfig::sasl_scram_sha256(user, password(spec, secrets)?),
        (Some(user), Mechanism::ScramSha512) => AuthConfig::sasl_scram_sha512(user, password(spec, secrets)?),
    };
    if !spec.uses_tls() {
        return Ok(login);
    }
    let mut tls = TlsConfig::new();
    if let Some(authority) = &spec.ca_file {
        tls = tls.with_ca_cert(secrets.public(authority)?.to_string_lossy());
    }
    if let Some((certificate, key)) = spec.client_cert.as_ref().zip(spec.client_key.as_ref()) {
        let (certificate, key) = (secrets.public(certificate)?, secrets.private(key)?);
        tls = tls.with_client_cert(certificate.to_string_lossy(), key.to_string_lossy());
    }
    Ok(login.with_tls(tls))
}

fn password(spec: &MirrorSpec, secrets: &Secrets) -> Result<String, Fault> {
    if let Some(file) = &spec.password_file {
        return secrets.password_in(file);
    }
    let name = spec.password_env.as_deref().unwrap_or_default();
    // Its error could quote the value.
    std::env::var(name).ok().filter(|password| !password.is_empty()).ok_or_else(|| Fault::Secret {
        place: format!("the variable {name}"),
        problem: "it is empty or not set in the node's environment".to_owned(),
    })
}
