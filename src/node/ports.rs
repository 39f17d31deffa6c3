//! The ports that a node listens on, and the addresses at which others are told to find them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Result, anyhow, bail};
use tokio::net::TcpListener;

use super::Settings;
use crate::cluster::catalog::Profile;
use crate::cluster::peers::{self, Port};
use crate::manifest::HostPort;

const PEER_DEFAULT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7092);

pub(super) struct Ports {
    pub kafka: TcpListener,
    pub http: TcpListener,
    /// With the address at which others find it.
    pub grpc: Option<(TcpListener, HostPort)>,
    /// Only the default may have failed, so that several lone nodes can share a box.
    pub peer: io::Result<Port>,
    pub profile: Profile,
}

impl Ports {
    pub async fn take(settings: &Settings) -> Result<Ports> {
        let kafka = TcpListener::bind(settings.kafka).await.map_err(refusal("kafka", settings.kafka))?;
        let http = TcpListener::bind(settings.http).await.map_err(refusal("http", settings.http))?;
        let peer = match peer_port(settings) {
            Err(error) if settings.peer.is_some() => return Err(anyhow!(error)),
            peer => peer,
        };
        let own = peer.as_ref().ok().map(|port| port.advertised.clone());
        if let (Some(own), Some(token)) = (&own, &settings.join)
            && own.is_loopback()
            && !token.address().is_loopback()
        {
            bail!(
                "the cluster at {} could not reach this node at {own}; give --peer an address that it can",
                token.address()
            );
        }
        // A listener on every interface is found where its node is.
        let advertise = |given: &Option<HostPort>, bound: SocketAddr| match (given, &own) {
            (Some(given), _) => given.clone(),
            (None, Some(own)) if bound.ip().is_unspecified() => HostPort { port: bound.port(), ..own.clone() },
            _ => bound.into(),
        };
        let grpc = match settings.grpc {
            Some(address) => {
                let listener = TcpListener::bind(address).await.map_err(refusal("grpc", address))?;
                let advertised = advertise(&None, listener.local_addr()?);
                Some((listener, advertised))
            }
            None => None,
        };
        let profile = Profile {
            kafka: advertise(&settings.advertise_kafka, kafka.local_addr()?),
            http: advertise(&settings.advertise_http, http.local_addr()?),
            peer: own,
            labels: settings.labels.clone(),
        };
        if profile.kafka.is_loopback() && profile.peer.as_ref().is_some_and(|peer| !peer.is_loopback()) {
            tracing::warn!(
                "clients on other machines cannot reach this node at {}; set --kafka or --advertise-kafka",
                profile.kafka
            );
        }
        Ok(Ports { kafka, http, grpc, peer, profile })
    }
}

fn peer_port(settings: &Settings) -> io::Result<Port> {
    let address = settings.peer.unwrap_or(PEER_DEFAULT);
    let socket = peers::bind(address).map_err(refusal("peer", address))?;
    Ok(Port { advertised: settings.advertise_peer.clone().unwrap_or(socket.local_addr()?.into()), socket })
}

fn refusal(flag: &'static str, address: SocketAddr) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::other(format!("cannot listen on {address}: {cause}; choose another address with --{flag}"))
}
