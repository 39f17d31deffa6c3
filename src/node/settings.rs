//! A node's settings. Each is a flag, a `FATWOOD_*` variable and a key in the config file, in that order of strength.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use bytesize::ByteSize;
use clap::{Args, FromArgMatches};
use fatwood_engine::DeviceChoice;
use serde::{Deserialize, Deserializer};

use crate::cluster::peers::Token;
use crate::http::HostName;
use crate::manifest::{DocumentError, HostPort, Manifest, Name, read_toml};
use crate::telemetry::LogFormat;
use crate::telemetry::traces::CollectorUrl;

const DATA_DEFAULT: &str = "./fatwood-data";
const THREADS_MAX: usize = 1024;
const COPY_RATE_MIN: ByteSize = ByteSize::mib(1);

/// Settings as one source gives them.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Given {
    /// The folder that holds the log [default: ./fatwood-data]
    #[arg(long, env = "FATWOOD_DATA", value_name = "DIR")]
    data: Option<PathBuf>,

    /// Where to listen for Kafka clients [default: 127.0.0.1:9092]
    #[arg(long, env = "FATWOOD_KAFKA", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    kafka: Option<ListenAddress>,

    /// Where to listen for commands, health checks and metrics [default: 127.0.0.1:8092]
    #[arg(long, env = "FATWOOD_HTTP", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    http: Option<ListenAddress>,

    /// Where to listen for the other nodes, over UDP [default: 127.0.0.1:7092]
    #[arg(long, env = "FATWOOD_PEER", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    peer: Option<ListenAddress>,

    /// The address that Kafka clients are told to use [default: the one each reached]
    #[arg(long, env = "FATWOOD_ADVERTISE_KAFKA", value_name = "HOST:PORT")]
    #[serde(alias = "advertise-kafka")]
    advertise_kafka: Option<HostPort>,

    /// The address at which others are told to find this node's HTTP port [default: that of --http]
    #[arg(long, env = "FATWOOD_ADVERTISE_HTTP", value_name = "HOST:PORT")]
    #[serde(alias = "advertise-http")]
    advertise_http: Option<HostPort>,

    /// The address that the other nodes are told to use [default: that of --peer]
    #[arg(long, env = "FATWOOD_ADVERTISE_PEER", value_name = "HOST:PORT")]
    #[serde(alias = "advertise-peer")]
    advertise_peer: Option<HostPort>,

    /// Join a cluster, with a token from `fatwood cluster token`. A node that is a member already ignores it
    #[arg(long, env = "FATWOOD_JOIN", hide_env_values = true, value_name = "TOKEN")]
    join: Option<String>,

    /// A label that pipelines can ask for with `nodes`. Repeat it, or separate several with commas
    #[arg(long, env = "FATWOOD_LABEL", value_name = "LABEL")]
    #[serde(alias = "labels", deserialize_with = "one_or_more")]
    label: Vec<Several<Name>>,

    /// How much this node sends each second to fill new and lagging replicas [default: 64MiB]
    #[arg(long, env = "FATWOOD_COPY_RATE", value_name = "SIZE")]
    #[serde(alias = "copy-rate", deserialize_with = "parsed")]
    copy_rate: Option<ByteSize>,

    /// Listen beyond loopback, although anyone who can connect may then read, write and delete
    #[arg(long, env = "FATWOOD_ALLOW_ANONYMOUS", num_args = 0..=1, require_equals = true, default_missing_value = "true",
          value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true, value_name = "BOOL")]
    #[serde(alias = "allow-anonymous")]
    allow_anonymous: Option<bool>,

    /// Another name by which browsers and programs may call the HTTP port, such as a reverse proxy's. Repeat it, or
    /// separate several with commas
    #[arg(long, env = "FATWOOD_ALLOW_HOST", value_name = "NAME")]
    #[serde(alias = "allow-host", alias = "allow_hosts", deserialize_with = "one_or_more")]
    allow_host: Vec<Several<HostName>>,

    /// Where models run: auto, cpu, or GPUs like cuda:0,cuda:1, of which each gets a replica [default: auto]
    #[arg(long, env = "FATWOOD_DEVICE")]
    #[serde(deserialize_with = "parsed")]
    device: Option<DeviceChoice>,

    /// Threads for inference on the CPU [default: one for each core]
    #[arg(long, env = "FATWOOD_THREADS", value_name = "N")]
    threads: Option<usize>,

    /// The most memory that each generating model's KV cache takes on a device [default: 2GiB on the CPU, and 80%
    /// of what is free on a GPU]
    #[arg(long, env = "FATWOOD_KV_CACHE", value_name = "SIZE")]
    #[serde(alias = "kv-cache", deserialize_with = "parsed")]
    kv_cache: Option<ByteSize>,

    /// How the log on standard error is written [default: text]
    #[arg(long, env = "FATWOOD_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log-format")]
    log_format: Option<LogFormat>,

    /// Send traces to this OpenTelemetry collector, over OTLP with HTTP and protobuf, such as http://127.0.0.1:4318
    #[arg(long, env = "FATWOOD_OTLP", hide_env_values = true, value_name = "URL")]
    #[serde(deserialize_with = "parsed")]
    otlp: Option<CollectorUrl>,

    /// A manifest to apply at every start, and again on SIGHUP
    #[arg(long, env = "FATWOOD_APPLY", value_name = "MANIFEST")]
    apply: Option<PathBuf>,

    /// A TOML file with any of these settings as keys
    #[arg(long, env = "FATWOOD_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
struct ListenAddress(SocketAddr);

/// Any number, between commas.
#[derive(Clone, Debug)]
struct Several<T>(Vec<T>);

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub data: PathBuf,
    pub kafka: SocketAddr,
    pub http: SocketAddr,
    /// `None` for the default, which a node that is alone can do without.
    pub peer: Option<SocketAddr>,
    pub advertise_kafka: Option<HostPort>,
    pub advertise_http: Option<HostPort>,
    pub advertise_peer: Option<HostPort>,
    pub join: Option<Token>,
    pub labels: BTreeSet<Name>,
    pub allowed_hosts: BTreeSet<HostName>,
    /// In bytes per second.
    pub copy_rate: u64,
    pub device: DeviceChoice,
    pub threads: usize,
    pub kv_cache_bytes: Option<usize>,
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
        "--{flag} {address} is open to other machines, and this node has no authentication: anyone who can connect \
         could read, write and delete. On a network that you trust, add --allow-anonymous"
    )]
    Exposed { flag: &'static str, address: SocketAddr },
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
        let beside_file = |path: PathBuf| folder.join(path);
        let listener = |flag, given: Option<ListenAddress>, port| {
            let address = given.map_or((Ipv4Addr::LOCALHOST, port).into(), |given| given.0);
            let allowed = address.ip().is_loopback() || self.allow_anonymous.or(file.allow_anonymous) == Some(true);
            if allowed { Ok(address) } else { Err(SettingsError::Exposed { flag, address }) }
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
        // A template for several nodes leaves the variable empty for the first.
        let token = [self.join, file.join].into_iter().flatten().find(|token| !token.trim().is_empty());
        let labels = if self.label.is_empty() { file.label } else { self.label };
        let hosts = if self.allow_host.is_empty() { file.allow_host } else { self.allow_host };
        Ok(Settings {
            peer,
            advertise_peer,
            advertise_http: self.advertise_http.or(file.advertise_http),
            // Parsed here, because clap would print a token that it cannot parse, and most of the secret with it.
            join: token.map(|token| token.parse()).transpose().map_err(SettingsError::Token)?,
            labels: labels.into_iter().flat_map(|labels| labels.0).collect(),
            allowed_hosts: hosts.into_iter().flat_map(|hosts| hosts.0).collect(),
            copy_rate: copy_rate.as_u64(),
            kafka: listener("kafka", self.kafka.or(file.kafka), 9092)?,
            http: listener("http", self.http.or(file.http), 8092)?,
            data: self.data.or(file.data.map(beside_file)).unwrap_or_else(|| DATA_DEFAULT.into()),
            advertise_kafka: self.advertise_kafka.or(file.advertise_kafka),
            device: self.device.or(file.device).unwrap_or_default(),
            threads,
            kv_cache_bytes: self.kv_cache.or(file.kv_cache).map(|size| size.as_u64() as usize),
            log_format: self.log_format.or(file.log_format).unwrap_or_default(),
            otlp: self.otlp.or(file.otlp),
            apply: self.apply.or(file.apply.map(beside_file)),
        })
    }
}

impl FromStr for ListenAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<ListenAddress, String> {
        let found = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        found.map(ListenAddress).ok_or_else(|| format!("{text:?} is not an address like \"127.0.0.1:9092\""))
    }
}

impl<T: FromStr<Err: Display>> FromStr for Several<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Several<T>, String> {
        let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
        names.map(T::from_str).collect::<Result<_, _>>().map(Several).map_err(|error| error.to_string())
    }
}

fn one_or_more<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(input: D) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a name or a list of names")]
    enum Texts {
        One(String),
        More(Vec<String>),
    }
    let texts = match Texts::deserialize(input)? {
        Texts::One(text) => vec![text],
        Texts::More(texts) => texts,
    };
    texts.iter().map(|text| text.parse().map_err(serde::de::Error::custom)).collect()
}

/// Reads a key of the config file as its flag is read.
fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(input: D) -> Result<Option<T>, D::Error> {
    String::deserialize(input)?.parse().map(Some).map_err(serde::de::Error::custom)
}
