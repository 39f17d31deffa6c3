//! The flags of `serve`, which are also its variables and the keys of its config file.

use std::num::NonZero;
use std::path::PathBuf;

use bytesize::ByteSize;
use fatwood_engine::DeviceChoice;
use serde::Deserialize;

use super::values::{ListenAddress, Several, Timeout, one_or_more, parsed};
use crate::http::{HostName, Origin};
use crate::manifest::{HostPort, Name};
use crate::telemetry::LogFormat;
use crate::telemetry::traces::CollectorUrl;

/// Settings as one source gives them.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Given {
    /// The folder that holds the log [default: ./fatwood-data]
    #[arg(long, env = "FATWOOD_DATA", value_name = "DIR")]
    pub(super) data: Option<PathBuf>,

    /// Where to listen for Kafka clients [default: 127.0.0.1:9092]
    #[arg(long, env = "FATWOOD_KAFKA", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    pub(super) kafka: Option<ListenAddress>,

    /// Where to listen for commands, health checks and metrics [default: 127.0.0.1:8092]
    #[arg(long, env = "FATWOOD_HTTP", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    pub(super) http: Option<ListenAddress>,

    /// Where to listen for the gRPC clients of Triton and KServe, such as 127.0.0.1:8001 [default: nowhere]
    #[arg(long, env = "FATWOOD_GRPC", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    pub(super) grpc: Option<ListenAddress>,

    /// Where to listen for the other nodes, over UDP [default: 127.0.0.1:7092]
    #[arg(long, env = "FATWOOD_PEER", value_name = "ADDR")]
    #[serde(deserialize_with = "parsed")]
    pub(super) peer: Option<ListenAddress>,

    /// The address that Kafka clients are told to use [default: the one each reached]
    #[arg(long, env = "FATWOOD_ADVERTISE_KAFKA", value_name = "HOST:PORT")]
    #[serde(alias = "advertise-kafka")]
    pub(super) advertise_kafka: Option<HostPort>,

    /// The address at which others are told to find this node's HTTP port [default: that of --http]
    #[arg(long, env = "FATWOOD_ADVERTISE_HTTP", value_name = "HOST:PORT")]
    #[serde(alias = "advertise-http")]
    pub(super) advertise_http: Option<HostPort>,

    /// The address that the other nodes are told to use [default: that of --peer]
    #[arg(long, env = "FATWOOD_ADVERTISE_PEER", value_name = "HOST:PORT")]
    #[serde(alias = "advertise-peer")]
    pub(super) advertise_peer: Option<HostPort>,

    /// Join a cluster, with a token from `fatwood cluster token`. A node that is a member already ignores it
    #[arg(long, env = "FATWOOD_JOIN", hide_env_values = true, value_name = "TOKEN")]
    pub(super) join: Option<String>,

    /// A label that pipelines can ask for with `nodes`. Repeat it, or separate several with commas
    #[arg(long, env = "FATWOOD_LABEL", value_name = "LABEL")]
    #[serde(alias = "labels", deserialize_with = "one_or_more")]
    pub(super) label: Vec<Several<Name>>,

    /// How much this node sends each second to fill new and lagging replicas [default: 64MiB]
    #[arg(long, env = "FATWOOD_COPY_RATE", value_name = "SIZE")]
    #[serde(alias = "copy-rate", deserialize_with = "parsed")]
    pub(super) copy_rate: Option<ByteSize>,

    /// Listen beyond loopback without users, although anyone who can connect may then read, write and delete
    #[arg(long, env = "FATWOOD_ALLOW_ANONYMOUS", num_args = 0..=1, require_equals = true, default_missing_value = "true",
          value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true, value_name = "BOOL")]
    #[serde(alias = "allow-anonymous")]
    pub(super) allow_anonymous: Option<bool>,

    /// A file with the password of the user `admin`, who is made if there are no users. FATWOOD_ADMIN_PASSWORD can
    /// hold the password itself
    #[arg(long, env = "FATWOOD_ADMIN_PASSWORD_FILE", value_name = "FILE")]
    #[serde(alias = "admin-password-file")]
    pub(super) admin_password_file: Option<PathBuf>,

    /// Make `admin` an admin with that password even if there are users, as when the old one is lost
    #[arg(long, env = "FATWOOD_RESET_ADMIN", num_args = 0..=1, require_equals = true, default_missing_value = "true",
          value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true, value_name = "BOOL")]
    #[serde(alias = "reset-admin")]
    pub(super) reset_admin: Option<bool>,

    /// Serve all clients over TLS, with the certificate chain in this PEM file. It is read again when it changes
    #[arg(long, env = "FATWOOD_TLS_CERT", value_name = "FILE")]
    #[serde(alias = "tls-cert")]
    pub(super) tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "FATWOOD_TLS_KEY", value_name = "FILE")]
    #[serde(alias = "tls-key")]
    pub(super) tls_key: Option<PathBuf>,

    /// Let clients sign in with certificates from the authorities in this file. The common name is the user's
    #[arg(long, env = "FATWOOD_TLS_CLIENT_CA", value_name = "FILE")]
    #[serde(alias = "tls-client-ca")]
    pub(super) tls_client_ca: Option<PathBuf>,

    /// The most Kafka connections that the node keeps [default: 50000]
    #[arg(long, env = "FATWOOD_MAX_CONNECTIONS", value_name = "N")]
    #[serde(alias = "max-connections")]
    pub(super) max_connections: Option<NonZero<usize>>,

    /// The most of those from one IP address [default: 20000]
    #[arg(long, env = "FATWOOD_MAX_CONNECTIONS_PER_ADDRESS", value_name = "N")]
    #[serde(alias = "max-connections-per-address")]
    pub(super) max_connections_per_address: Option<NonZero<usize>>,

    /// How long a Kafka connection may do nothing [default: 30m]
    #[arg(long, env = "FATWOOD_IDLE_TIMEOUT", value_name = "DURATION")]
    #[serde(alias = "idle-timeout", deserialize_with = "parsed")]
    pub(super) idle_timeout: Option<Timeout>,

    /// How long a Kafka client has to sign in [default: 30s]
    #[arg(long, env = "FATWOOD_LOGIN_TIMEOUT", value_name = "DURATION")]
    #[serde(alias = "login-timeout", deserialize_with = "parsed")]
    pub(super) login_timeout: Option<Timeout>,

    /// Another name by which browsers and programs may call the HTTP port, such as a reverse proxy's. Repeat it, or
    /// separate several with commas
    #[arg(long, env = "FATWOOD_ALLOW_HOST", value_name = "NAME")]
    #[serde(alias = "allow-host", alias = "allow_hosts", deserialize_with = "one_or_more")]
    pub(super) allow_host: Vec<Several<HostName>>,

    /// Another site whose pages may send and follow records and call /v1, like `https://shop.example.com`. Repeat it,
    /// or separate several with commas
    #[arg(long, env = "FATWOOD_ALLOW_ORIGIN", value_name = "ORIGIN")]
    #[serde(alias = "allow-origin", alias = "allow_origins", deserialize_with = "one_or_more")]
    pub(super) allow_origin: Vec<Several<Origin>>,

    /// The most WebSockets and event streams that follow topics on this node [default: 1000]
    #[arg(long, env = "FATWOOD_MAX_FOLLOWERS", value_name = "N")]
    #[serde(alias = "max-followers")]
    pub(super) max_followers: Option<NonZero<usize>>,

    /// How long one of those may take no message, or answer no ping [default: 60s]
    #[arg(long, env = "FATWOOD_FOLLOWER_TIMEOUT", value_name = "DURATION")]
    #[serde(alias = "follower-timeout", deserialize_with = "parsed")]
    pub(super) follower_timeout: Option<Timeout>,

    /// Where models run: auto, cpu, or GPUs like cuda:0,cuda:1, of which each gets a replica [default: auto]
    #[arg(long, env = "FATWOOD_DEVICE")]
    #[serde(deserialize_with = "parsed")]
    pub(super) device: Option<DeviceChoice>,

    /// Threads for inference on the CPU [default: one for each core]
    #[arg(long, env = "FATWOOD_THREADS", value_name = "N")]
    pub(super) threads: Option<usize>,

    /// The most memory that each generating model's KV cache takes on a device [default: 2GiB on the CPU, and 80%
    /// of what is free on a GPU]
    #[arg(long, env = "FATWOOD_KV_CACHE", value_name = "SIZE")]
    #[serde(alias = "kv-cache", deserialize_with = "parsed")]
    pub(super) kv_cache: Option<ByteSize>,

    /// The most disk space for the answers that pipelines with a `cache` keep [default: 256MiB]
    #[arg(long, env = "FATWOOD_CACHE_SIZE", value_name = "SIZE")]
    #[serde(alias = "cache-size", deserialize_with = "parsed")]
    pub(super) cache_size: Option<ByteSize>,

    /// How the log on standard error is written [default: text]
    #[arg(long, env = "FATWOOD_LOG_FORMAT", value_name = "FORMAT")]
    #[serde(alias = "log-format")]
    pub(super) log_format: Option<LogFormat>,

    /// Send traces to this OpenTelemetry collector, over OTLP with HTTP and protobuf, such as http://127.0.0.1:4318
    #[arg(long, env = "FATWOOD_OTLP", hide_env_values = true, value_name = "URL")]
    #[serde(deserialize_with = "parsed")]
    pub(super) otlp: Option<CollectorUrl>,

    /// A manifest to apply at every start, and again on SIGHUP
    #[arg(long, env = "FATWOOD_APPLY", value_name = "MANIFEST")]
    pub(super) apply: Option<PathBuf>,

    /// A TOML file with any of these settings as keys
    #[arg(long, env = "FATWOOD_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    pub(super) config: Option<PathBuf>,
}
