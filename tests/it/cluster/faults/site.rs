//! The hosts and the network between them, and what each fault does to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::thread::{self, sleep};

use fatwood::cluster::{NodeId, Seat};
use fatwood::http::Replication;
use rand::rngs::StdRng;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::TempDir;

use super::relay::Relay;
use super::schedule::{FOUNDERS, Fault, HOSTS, Kind, Round};
use crate::support::{Node, PATIENCE, eventually};

/// A host keeps its addresses, whichever nodes come and go on it.
pub struct Site {
    hosts: Vec<Node>,
    /// The hosts whose nodes are to stay in the cluster.
    members: BTreeSet<usize>,
    /// One whose node was told to leave, and ends once it has.
    leaving: Option<usize>,
    relay: Relay,
    /// Has each host's config file, which holds its latest join token.
    configs: TempDir,
}

impl Site {
    pub fn start(random: &mut StdRng) -> Site {
        let (relay, configs) = (Relay::start(HOSTS, random), tempfile::tempdir().unwrap());
        let mut site = Site { hosts: Vec::new(), members: [0].into(), leaving: None, relay, configs };
        // The relay must know a host's address before it joins, so each first runs alone.
        (0..HOSTS).for_each(|host| site.install(host));
        (1..HOSTS).for_each(|host| site.hosts[host].kill());
        for host in 1..FOUNDERS {
            site.prepare_to_join(host);
            site.hosts[host].restart();
        }
        site
    }

    pub fn members(&self) -> impl Iterator<Item = &Node> {
        self.members.iter().map(|&host| &self.hosts[host])
    }

    pub fn any(&self) -> &Node {
        self.members().next().unwrap()
    }

    pub fn bootstrap(&self) -> String {
        Vec::from_iter(self.hosts.iter().map(Node::kafka)).join(",")
    }

    /// Waits until those that were removed are gone, and every member sees every group in its place and in sync.
    pub fn settle(&mut self) {
        let ids = BTreeSet::from_iter(self.members().map(|node| NodeId(node.id())));
        eventually(PATIENCE, "the cluster to settle", || {
            self.assert_running();
            let is_settled = |seen: Replication| seen.settled && seen.nodes.iter().eq(&ids);
            self.members().map(Node::replication).all(is_settled).then_some(())
        });
        if let Some(host) = self.leaving.take() {
            assert_eq!(self.hosts[host].await_exit(), Some(0), "the node that was removed from host {host} failed");
        }
    }

    /// Returns once every member is ready again and the network is whole. Replicas may still be catching up or moving.
    pub fn suffer(&mut self, round: &Round, rebalance: &(dyn Fn() + Sync)) {
        let joiner = round.change.and_then(|(kind, host)| self.begin_change(kind, host));
        let (relay, mut nodes) = (&self.relay, BTreeMap::from_iter(self.hosts.iter_mut().enumerate()));
        thread::scope(|scope| {
            if let Some(node) = joiner.and_then(|host| nodes.remove(&host)) {
                let data = node.data_folder();
                let joining = scope.spawn(|| node.restart());
                // A join is tried only once. What follows it must ride out anything.
                eventually(PATIENCE, "a seat", || (Seat::path(&data).exists() || joining.is_finished()).then_some(()));
            }
            for fault in &round.troubles {
                match fault.kind {
                    kind if kind.signals() => {
                        for node in fault.hosts.iter().map(|host| nodes.remove(host).unwrap()) {
                            scope.spawn(|| signal(node, fault));
                        }
                    }
                    Kind::Rebalance => {
                        scope.spawn(|| {
                            sleep(fault.after);
                            rebalance();
                        });
                    }
                    _ => _ = scope.spawn(|| disturb(relay, fault)),
                }
            }
        });
    }

    pub fn assert_running(&self) {
        for &host in &self.members {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            let ended = waitid(WaitId::Pid(pid(&self.hosts[host])), options).unwrap();
            assert!(ended.is_none(), "the node on host {host} ended by itself");
        }
    }

    /// A task can panic and leave its process running.
    pub fn assert_no_panic(&self) {
        for (host, node) in self.hosts.iter().enumerate() {
            assert_eq!(node.log().lines().find(|line| line.contains("panicked")), None, "on host {host}");
        }
    }

    /// Kills every member, and gives their data folders.
    pub fn halt(&mut self) -> Vec<PathBuf> {
        self.members.iter().for_each(|&host| self.hosts[host].kill());
        self.members().map(Node::data_folder).collect()
    }

    fn install(&mut self, host: usize) {
        let (config, relayed) = (self.config(host), self.relay.address(host).to_string());
        fs::write(&config, "").unwrap();
        let mut options = Node::options().flags(&["--threads", "1", "--advertise-peer", &relayed]);
        if let Some(filter) = std::env::var_os("FATWOOD_LOG") {
            options = options.env("FATWOOD_LOG", filter);
        }
        let node = options.env("FATWOOD_CONFIG", config).start();
        self.relay.connect(host, node.peer());
        self.hosts.push(node);
    }

    fn config(&self, host: usize) -> PathBuf {
        self.configs.path().join(format!("{host}.toml"))
    }

    /// Gives the host that has yet to be started, if any. Settling first makes sure that no replica is lost while
    /// another is missing.
    fn begin_change(&mut self, kind: Kind, host: usize) -> Option<usize> {
        self.settle();
        self.members.remove(&host);
        if matches!(kind, Kind::RemoveDead | Kind::Wipe) {
            self.hosts[host].kill();
        }
        if matches!(kind, Kind::Add | Kind::Wipe) {
            self.prepare_to_join(host);
            return Some(host);
        }
        self.leaving = (kind == Kind::RemoveLive).then_some(host);
        self.dismiss(NodeId(self.hosts[host].id()));
        None
    }

    fn prepare_to_join(&mut self, host: usize) {
        let token = self.any().run(&["cluster", "token"]).success();
        fs::write(self.config(host), format!("join = {:?}", token.trim())).unwrap();
        fs::remove_dir_all(self.hosts[host].data_folder()).unwrap();
        self.members.insert(host);
    }

    /// Does not wait for the node's replicas to move.
    fn dismiss(&self, node: NodeId) {
        eventually(PATIENCE, "the cluster to take a removal", || {
            let request = ureq::delete(format!("{}/api/cluster/nodes/{node}", self.any().url())).config();
            let taken = request.proxy(None).timeout_global(Some(PATIENCE)).build().call().is_ok();
            (taken || !self.any().replication().nodes.contains(&node)).then_some(())
        });
    }
}

fn signal(node: &mut Node, fault: &Fault) {
    sleep(fault.after);
    match fault.kind {
        Kind::ShortPause | Kind::LongPause => kill_process(pid(node), Signal::STOP).unwrap(),
        Kind::Terminate => node.stop(),
        _ => node.kill(),
    }
    sleep(fault.lasts);
    if node.is_running() { kill_process(pid(node), Signal::CONT).unwrap() } else { node.restart() }
}

fn disturb(relay: &Relay, fault: &Fault) {
    sleep(fault.after);
    let disturbance = relay.disturb(fault.links(), fault.weather);
    sleep(fault.lasts);
    eventually(PATIENCE, &format!("{fault:?} to lose a packet"), || (disturbance.packets_lost() > 0).then_some(()));
}

fn pid(node: &Node) -> Pid {
    Pid::from_raw(node.pid() as i32).unwrap()
}
