//! Connecting to the far side. The password and the certificates are read anew each time, so they can be replaced.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use krafka::admin::{AdminClient, ConfigResource};
use krafka::auth::{AuthConfig, TlsConfig};
use krafka::{Kafka, KafkaBuilder};

use super::fault::Fault;
use crate::cluster::catalog::Mirror;
use crate::cluster::unblock;
use crate::manifest::{Mechanism, MirrorSpec};

/// For one request, which may be megabytes on a slow link.
pub const REQUEST_PATIENCE: Duration = Duration::from_secs(60);
/// For a connection and the first answer on it.
const CONNECT_PATIENCE: Duration = Duration::from_secs(20);
const PASSWORD_BYTES_MAX: u64 = 16 << 10;

pub async fn connect(mirror: &Mirror, tune: impl FnOnce(KafkaBuilder) -> KafkaBuilder) -> Result<Kafka, Fault> {
    let spec = mirror.spec.clone();
    let security = unblock(move || security(&spec)).await?;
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

fn security(spec: &MirrorSpec) -> Result<AuthConfig, Fault> {
    let login = match (&spec.user, spec.sasl.unwrap_or_default()) {
        (None, _) => AuthConfig::plaintext(),
        (Some(user), Mechanism::Plain) => AuthConfig::sasl_plain(user, password(spec)?),
        (Some(user), Mechanism::ScramSha256) => AuthConfig::sasl_scram_sha256(user, password(spec)?),
        (Some(user), Mechanism::ScramSha512) => AuthConfig::sasl_scram_sha512(user, password(spec)?),
    };
    if !spec.uses_tls() {
        return Ok(login);
    }
    let mut tls = TlsConfig::new();
    if let Some(authority) = &spec.ca_file {
        tls = tls.with_ca_cert(authority.to_string_lossy());
    }
    if let Some((certificate, key)) = spec.client_cert.as_ref().zip(spec.client_key.as_ref()) {
        tls = tls.with_client_cert(certificate.to_string_lossy(), key.to_string_lossy());
    }
    Ok(login.with_tls(tls))
}

fn password(spec: &MirrorSpec) -> Result<String, Fault> {
    let (place, found) = match (&spec.password_file, spec.password_env.as_deref().unwrap_or_default()) {
        (Some(file), _) => (file.display().to_string(), read_line(file).map_err(|error| error.to_string())),
        // Its error could quote the value.
        (None, name) => (format!("the variable {name}"), std::env::var(name).map_err(|_| "the node lacks it".into())),
    };
    let found = found.and_then(|text| if text.is_empty() { Err("it is empty".to_owned()) } else { Ok(text) });
    found.map_err(|problem| Fault::Password { place, problem })
}

fn read_line(file: &Path) -> std::io::Result<String> {
    let mut text = String::new();
    File::open(file)?.take(PASSWORD_BYTES_MAX).read_to_string(&mut text)?;
    Ok(text.lines().next().unwrap_or_default().to_owned())
}
