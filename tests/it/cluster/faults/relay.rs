//! The network between the nodes, which loses, repeats, delays and reorders packets on request.
//!
//! Each host advertises a socket of the relay. What a host sends to another's socket reaches that other from the
//! sender's own, so answers come back through the relay too.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::net::UdpSocket;
use tokio::runtime::{self, Runtime};
use tokio::sync::Semaphore;

/// Any more are lost, as in a router's queue.
const DELAYED_MAX: usize = 4096;
const DATAGRAM_BYTES_MAX: usize = 1 << 16;

/// From one host to another.
pub type Link = (usize, usize);

/// What befalls each packet on a link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weather {
    pub loss: f64,
    pub repeat: f64,
    /// Each packet draws its own delay, so they overtake each other.
    pub delay_max: Duration,
}

impl Weather {
    pub const CUT: Weather = Weather { loss: 1.0, repeat: 0.0, delay_max: Duration::ZERO };
}

/// In force until it is dropped.
pub struct Disturbance {
    links: Vec<Link>,
    weather: Weather,
    lost: AtomicU64,
}

impl Disturbance {
    pub fn packets_lost(&self) -> u64 {
        self.lost.load(Ordering::Relaxed)
    }
}

pub struct Relay {
    network: Arc<Network>,
    _runtime: Runtime,
}

struct Network {
    /// By host: the socket that stands for it, and where it really listens.
    ends: Vec<(UdpSocket, OnceLock<SocketAddr>)>,
    disturbances: Mutex<Vec<Weak<Disturbance>>>,
    delayed: Arc<Semaphore>,
}

impl Relay {
    pub fn start(hosts: usize, random: &mut StdRng) -> Relay {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let end = |_| {
            let socket = fatwood::cluster::peers::bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            socket.set_nonblocking(true).unwrap();
            (runtime.block_on(async { UdpSocket::from_std(socket) }).unwrap(), OnceLock::new())
        };
        let (ends, delayed) = ((0..hosts).map(end).collect(), Arc::new(Semaphore::new(DELAYED_MAX)));
        let network = Arc::new(Network { ends, disturbances: Mutex::default(), delayed });
        for host in 0..hosts {
            runtime.spawn(network.clone().carry_to(host, StdRng::from_rng(random)));
        }
        Relay { network, _runtime: runtime }
    }

    /// What the host must advertise.
    pub fn address(&self, host: usize) -> SocketAddr {
        self.network.ends[host].0.local_addr().unwrap()
    }

    pub fn connect(&self, host: usize, listening: SocketAddr) {
        self.network.ends[host].1.set(listening).expect("the host is connected already");
    }

    pub fn disturb(&self, links: Vec<Link>, weather: Weather) -> Arc<Disturbance> {
        let disturbance = Arc::new(Disturbance { links, weather, lost: AtomicU64::new(0) });
        let mut all = self.network.disturbances.lock();
        all.retain(|each| each.strong_count() > 0);
        all.push(Arc::downgrade(&disturbance));
        disturbance
    }
}

impl Network {
    async fn carry_to(self: Arc<Self>, to: usize, mut random: StdRng) {
        let mut buffer = vec![0; DATAGRAM_BYTES_MAX];
        loop {
            let (length, sender) = self.ends[to].0.recv_from(&mut buffer).await.unwrap();
            let Some(from) = self.ends.iter().position(|(_, real)| real.get() == Some(&sender)) else { continue };
            for delay in self.delays((from, to), &mut random) {
                if delay.is_zero() {
                    self.deliver((from, to), &buffer[..length]).await;
                } else if let Ok(place) = self.delayed.clone().try_acquire_owned() {
                    let (network, packet) = (self.clone(), buffer[..length].to_vec());
                    tokio::spawn(async move {
                        tokio::time::sleep(delay).await;
                        network.deliver((from, to), &packet).await;
                        drop(place);
                    });
                }
            }
        }
    }

    /// One for each copy of a packet that is to arrive.
    fn delays(&self, link: Link, random: &mut StdRng) -> Vec<Duration> {
        let mut delays = vec![Duration::ZERO];
        let all = self.disturbances.lock();
        for disturbance in all.iter().filter_map(Weak::upgrade).filter(|each| each.links.contains(&link)) {
            let Weather { loss, repeat, delay_max } = disturbance.weather;
            if random.random_bool(loss) {
                disturbance.lost.fetch_add(1, Ordering::Relaxed);
                delays.clear();
            } else if random.random_bool(repeat) {
                delays.extend_from_within(..);
            }
            delays.iter_mut().for_each(|delay| *delay += delay_max.mul_f64(random.random()));
        }
        delays
    }

    async fn deliver(&self, (from, to): Link, packet: &[u8]) {
        if let Some(real) = self.ends[to].1.get() {
            // A failure is one more lost packet.
            drop(self.ends[from].0.send_to(packet, real).await);
        }
    }
}

mod tests {
    use super::*;
    use crate::support::{PATIENCE, eventually};

    #[test]
    fn a_link_that_is_cut_one_way_carries_the_other_way_and_heals() {
        let relay = Relay::start(2, &mut StdRng::seed_from_u64(0));
        let hosts = [0, 1].map(|host| {
            let socket = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            relay.connect(host, socket.local_addr().unwrap());
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            socket
        });
        let send = |from: usize, byte: u8| hosts[from].send_to(&[byte], relay.address(1 - from)).unwrap();
        let receive = |host: usize| {
            let mut byte = [0];
            (hosts[host].recv_from(&mut byte).unwrap().1, byte[0])
        };

        let cut = relay.disturb(vec![(0, 1)], Weather::CUT);
        send(0, 1);
        send(1, 2);
        assert_eq!(receive(0), (relay.address(1), 2));
        eventually(PATIENCE, "a lost packet", || (cut.packets_lost() == 1).then_some(()));
        drop(cut);

        let _echo =
            relay.disturb(vec![(0, 1)], Weather { loss: 0.0, repeat: 1.0, delay_max: Duration::from_millis(5) });
        send(0, 3);
        assert_eq!([receive(1), receive(1)], [(relay.address(0), 3); 2]);
    }
}
