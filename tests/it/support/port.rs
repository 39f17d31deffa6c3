//! Ports that no other test can take.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A loopback port that stays ours while the node is down. The socket is bound but never listens: the node can listen
/// beside it, while the kernel gives the port to no other test's listener or connection.
pub struct Port {
    pub address: SocketAddr,
    _reservation: TcpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        Port { address: socket.local_addr().unwrap(), _reservation: socket }
    }
}
