//! A node's settings. Each is a flag, a `FATWOOD_*` variable and a key in the config file, in that order of strength.

mod given;
mod values;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::{Args, FromArgMatches};
use fatwood_engine::DeviceChoice;

pub use self::given::Given;
use self::values::ListenAddress;
use super::admission::{Admission, Exposure};
use crate::cluster::peers::Token;
use crate::http::{FollowLimits, HostName, Origin};
use crate::kafka::Limits;
use crate::manifest::{DocumentError, HostPort, Manifest, Name, read_toml};
use crate::pipeline::CACHE_SIZE_MIN;
use crate::telemetry::LogFormat;
use crate::telemetry::traces::CollectorUrl;
use crate::tls;

const DATA_DEFAULT: &str = "./fatwood-data";
const THREADS_MAX: usize = 1024;
const COPY_RATE_MIN: ByteSize = ByteSize::mib(1);

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub data: PathBuf,
    pub kafka: SocketAddr,
    pub http: SocketAddr,
    pub grpc: Option<SocketAddr>,
    /// `None` for the default, which a node that is alone can do without.
    pub peer: Option<SocketAddr>,
    pub advertise_kafka: Option<HostPort>,
    pub advertise_http: Option<HostPort>,
    pub advertise_peer: Option<HostPort>,
    pub join: Option<Token>,
    pub labels: BTreeSet<Name>,
    pub allowed_hosts: BTreeSet<HostName>,
    pub allowed_origins: BTreeSet<Origin>,
    pub follow_limits: FollowLimits,
    pub admission: Admission,
    pub tls: Option<tls::Files>,
    pub kafka_limits: Limits,
    /// In bytes per second.
    pub copy_rate: u64,
    pub device: DeviceChoice,
    pub threads: usize,
    pub kv_cache_bytes: Option<usize>,
    pub cache_bytes: u64,
    pub log_format: LogFormat,
    pub otlp: Option<CollectorUrl>,
    pub apply: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] DocumentError),
    #[error("a FATWOOD_* variable is wrong: {0}")]
    Variable(String),
    #[error(
        "--{} {} is open to other machines, and there are no users: anyone who can connect could read, write and \
         delete. Make the first user with --admin-password-file or FATWOOD_ADMIN_PASSWORD. Or, on a network that you \
         trust, add --allow-anonymous", .0.flag, .0.address
    )]
    Exposed(Exposure),
    #[error("--reset-admin needs the new password, in --admin-password-file or FATWOOD_ADMIN_PASSWORD")]
    ResetWithoutPassword,
    #[error("the admin's password is refused: {0}")]
    AdminPassword(String),
    #[error("cannot take a secret from {}: {reason}", path.display())]
    Secret { path: PathBuf, reason: String },
    #[error("TLS needs both --tls-cert and --tls-key")]
    HalfOfTls,
    #[error("--threads is 1 to {THREADS_MAX}, not {0}")]
    Threads(usize),
    #[error("--peer {0} does not tell the other nodes where to find this one; add --advertise-peer HOST:PORT")]
    PeerUnspecified(SocketAddr),
    #[error("--advertise-peer {0} is no address that another node can call; give this box's name or IP address")]
    AdvertisedUnspecified(HostPort),
    #[error("--join: {0}")]
    Token(String),
    #[error("--copy-rate is at least {COPY_RATE_MIN}, not {0}")]
    CopyRate(ByteSize),
    #[error("--cache-size is at least {CACHE_SIZE_MIN}, not {0}")]
    CacheSize(ByteSize),
}

impl Settings {
    /// An empty one if none is named.
    pub fn manifest(&self) -> Result<Manifest, DocumentError> {
        self.apply.as_deref().map_or_else(|| Ok(Manifest::default()), Manifest::read)
    }
}

impl Given {
    /// What `fatwood serve --config FILE` would be given here.
    pub fn from_environment(config: &Path) -> Result<Given, SettingsError> {
        let flags = Given::augment_args(clap::Command::new("serve")).try_get_matches_from(["serve"]);
        let given = flags.and_then(|flags| Given::from_arg_matches(&flags)).map_err(|error| {
            let message = error.to_string();
            SettingsError::Variable(message.trim_start_matches("error: ").lines().take(1).collect())
        })?;
        Ok(Given { config: Some(config.to_owned()), ..given })
    }

    /// The folder that a node would use, for a command that needs none of its other settings.
    pub fn data_folder(data: Option<PathBuf>, config: Option<&Path>) -> Result<PathBuf, SettingsError> {
        let file: Given = config.map(read_toml).transpose()?.unwrap_or_default();
        let in_file = config.and_then(Path::parent).zip(file.data).map(|(folder, data)| folder.join(data));
        Ok(data.or(in_file).unwrap_or_else(|| DATA_DEFAULT.into()))
    }

    /// Fills in what is missing from the config file, and then from the defaults.
    pub fn resolve(self) -> Result<Settings, SettingsError> {
        let file: Given = self.config.as_deref().map(read_toml).transpose()?.unwrap_or_default();
        let folder = self.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let path = |given: Option<PathBuf>, in_file: Option<PathBuf>| given.or(in_file.map(|path| folder.join(path)));
        let listener = |given: Option<ListenAddress>, port| given.map_or((Ipv4Addr::LOCALHOST, port).into(), |it| it.0);
        let (kafka, http) = (listener(self.kafka.or(file.kafka), 9092), listener(self.http.or(file.http), 8092));
        let grpc = self.grpc.or(file.grpc).map(|grpc| grpc.0);
        let allows_anonymous = self.allow_anonymous.or(file.allow_anonymous) == Some(true);
        let admission = Admission::new(
            Exposure::among([("kafka", Some(kafka)), ("http", Some(http)), ("grpc", grpc)])
                .filter(|_| !allows_anonymous),
            path(self.admin_password_file, file.admin_password_file),
            self.reset_admin.or(file.reset_admin) == Some(true),
        )?;
        let client_ca = path(self.tls_client_ca, file.tls_client_ca);
        let tls = match (path(self.tls_cert, file.tls_cert), path(self.tls_key, file.tls_key)) {
            (Some(certificate), Some(key)) => Some(tls::Files { certificate, key, client_ca }),
            (None, None) if client_ca.is_none() => None,
            _ => return Err(SettingsError::HalfOfTls),
        };
        let usual = Limits::default();
        let kafka_limits = Limits {
            connections: self.max_connections.or(file.max_connections).map_or(usual.connections, NonZero::get),
            connections_per_address: (self.max_connections_per_address.or(file.max_connections_per_address))
                .map_or(usual.connections_per_address, NonZero::get),
            idle: self.idle_timeout.or(file.idle_timeout).map_or(usual.idle, |timeout| timeout.0),
            login: self.login_timeout.or(file.login_timeout).map_or(usual.login, |timeout| timeout.0),
        };
        let usual = FollowLimits::default();
        let follow_limits = FollowLimits {
            followers: self.max_followers.or(file.max_followers).map_or(usual.followers, NonZero::get),
            timeout: self.follower_timeout.or(file.follower_timeout).map_or(usual.timeout, |timeout| timeout.0),
        };
        let threads = self
            .threads
            .or(file.threads)
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        if !(1..=THREADS_MAX).contains(&threads) {
            return Err(SettingsError::Threads(threads));
        }
        let (peer, advertise_peer) =
            (self.peer.or(file.peer).map(|peer| peer.0), self.advertise_peer.or(file.advertise_peer));
        if let Some(peer) = peer.filter(|peer| peer.ip().is_unspecified() && advertise_peer.is_none()) {
            return Err(SettingsError::PeerUnspecified(peer));
        }
        if let Some(peer) = advertise_peer.clone().filter(|peer| matches!(&*peer.host, "0.0.0.0" | "::")) {
            return Err(SettingsError::AdvertisedUnspecified(peer));
        }
        let copy_rate = self.copy_rate.or(file.copy_rate).unwrap_or(ByteSize::mib(64));
        if copy_rate < COPY_RATE_MIN {
            return Err(SettingsError::CopyRate(copy_rate));
        }
        let cache_size = self.cache_size.or(file.cache_size).unwrap_or(ByteSize::mib(256));
        if cache_size < CACHE_SIZE_MIN {
            return Err(SettingsError::CacheSize(cache_size));
        }
        // A template for several nodes leaves the variable empty for the first.
        let token = [self.join, file.join].into_iter().flatten().find(|token| !token.trim().is_empty());
        let labels = if self.label.is_empty() { file.label } else { self.label };
        let hosts = if self.allow_host.is_empty() { file.allow_host } else { self.allow_host };
        let origins = if self.allow_origin.is_empty() { file.allow_origin } else { self.allow_origin };
        Ok(Settings {
            peer,
            advertise_peer,
            advertise_http: self.advertise_http.or(file.advertise_http),
            // Parsed here, because clap would print a token that it cannot parse, and most of the secret with it.
            join: token.map(|token| token.parse()).transpose().map_err(SettingsError::Token)?,
            labels: labels.into_iter().flat_map(|labels| labels.0).collect(),
            allowed_hosts: hosts.into_iter().flat_map(|hosts| hosts.0).collect(),
            allowed_origins: origins.into_iter().flat_map(|origins| origins.0).collect(),
            follow_limits,
            copy_rate: copy_rate.as_u64(),
            kafka,
            http,
            grpc,
            admission,
            tls,
            kafka_limits,
            data: path(self.data, file.data).unwrap_or_else(|| DATA_DEFAULT.into()),
            advertise_kafka: self.advertise_kafka.or(file.advertise_kafka),
            device: self.device.or(file.device).unwrap_or_default(),
            threads,
            kv_cache_bytes: self.kv_cache.or(file.kv_cache).map(|size| size.as_u64() as usize),
            cache_bytes: cache_size.as_u64(),
            log_format: self.log_format.or(file.log_format).unwrap_or_default(),
            otlp: self.otlp.or(file.otlp),
            apply: path(self.apply, file.apply),
        })
    }
}
