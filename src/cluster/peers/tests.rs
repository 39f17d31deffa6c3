use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::UnixTime;
use serde::Deserialize;

use super::authority::Credentials;
use super::token::PassError;
use super::*;
use crate::cluster::catalog::Profile;
use crate::cluster::{Seat, now_ms};

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

#[derive(Serialize, Deserialize)]
struct Measure(#[serde(skip)] Bytes, ());

impl Call for Measure {
    const NAME: &'static str = "measure";
    /// Who asked, and how long the payload was.
    type Answer = (NodeId, usize);

    fn payload(&mut self) -> Option<&mut Bytes> {
        Some(&mut self.0)
    }
}

fn port() -> Port {
    let socket = bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    Port { advertised: socket.local_addr().unwrap().into(), socket }
}

/// `known` is where it believes node 1 to be.
fn start(node: u64, authority: &Authority, known: Option<&Peers>) -> Peers {
    let addresses = known.map(|peer| (NodeId(1), peer.address().unwrap().clone())).into_iter().collect();
    let peers = Peers::start(NodeId(node), authority.clone(), addresses, Some(port())).unwrap();
    peers.answer(|from, Measure(payload, ())| std::future::ready((from, payload.len())));
    peers
}

/// Tries again while the machine is too busy for a handshake.
async fn measure(from: &Peers, to: u64, bytes: usize) -> Result<(NodeId, usize), String> {
    loop {
        match from.call(NodeId(to), Measure(vec![0; bytes].into(), ())).await.map_err(|error| error.to_string()) {
            Err(error) if error.contains("does not answer") => tokio::time::sleep(Duration::from_millis(10)).await,
            outcome => return outcome,
        }
    }
}

#[tokio::test]
async fn members_call_each_other_and_themselves_and_learn_where_a_caller_is() {
    let authority = Authority::generate();
    let first = start(1, &authority, None);
    let second = start(2, &authority, Some(&first));
    assert_eq!(measure(&second, 1, 3 << 20).await, Ok((NodeId(2), 3 << 20)));
    assert_eq!(measure(&first, 2, 0).await, Ok((NodeId(1), 0)));
    assert_eq!(measure(&first, 1, 7).await, Ok((NodeId(1), 7)));
}

#[tokio::test]
async fn another_clusters_node_and_another_member_at_the_address_are_refused() {
    let authority = Authority::generate();
    let foreign = start(1, &Authority::generate(), None);
    let refused = measure(&start(2, &authority, Some(&foreign)), 1, 0).await.unwrap_err();
    assert!(refused.contains("invalid peer certificate"), "{refused}");

    let third = start(3, &authority, None);
    let refused = measure(&start(2, &authority, Some(&third)), 1, 0).await.unwrap_err();
    assert!(refused.contains("not valid for name"), "{refused}");
}

#[tokio::test]
async fn a_caller_without_its_own_certificate_is_not_served() {
    let authority = Authority::generate();
    let first = start(1, &authority, None);
    let (address, name) = (first.address().unwrap(), authority::name_of(NodeId(1)));
    let uncertified = tls::joiner(port().socket, authority.fingerprint()).unwrap();
    let another_member = tls::member(port().socket, &authority, NodeId(3)).unwrap();
    for endpoint in [uncertified, another_member] {
        let connection = dial::connect(&endpoint, address, &name).await.unwrap();
        let hello = dial::Opening::<()>::Hello(dial::Hello { node: NodeId(2), address: address.clone(), boot: 0 });
        assert!(dial::introduce::<dial::Reception>(&connection, &hello).await.is_err());
    }
    assert_eq!(first.roll().borrow().addresses, BTreeMap::new());
}

#[tokio::test]
async fn a_node_that_was_removed_is_told_so_and_no_other() {
    let authority = Authority::generate();
    let first = start(1, &authority, None);
    first.set_members([(NodeId(3), None)].into(), NodeId(3));
    assert!(measure(&start(3, &authority, Some(&first)), 1, 0).await.is_ok(), "an old catalog may know no address");
    let second = start(2, &authority, Some(&first));
    assert!(measure(&second, 1, 0).await.unwrap_err().contains("removed"));
    assert_eq!(second.removed().now_or_never(), Some(()));
}

#[tokio::test]
async fn a_token_gets_a_seat_only_from_its_own_cluster() {
    let seat = Seat::first();
    let first = start(1, &seat.authority, None);
    first.admit_with(move |_| std::future::ready(Ok(Seat { node: NodeId(2), ..seat.clone() })));
    let address = first.address().unwrap().clone();
    let profile = Profile { peer: None, kafka: address.clone(), http: address.clone(), labels: BTreeSet::new() };

    let token = first.token(Duration::from_secs(3600)).unwrap().to_string().parse().unwrap();
    assert_eq!(join(port().socket, &token, profile.clone()).await.unwrap().node, NodeId(2));
    let foreign = Token::new(address, &Authority::generate(), i64::MAX);
    assert!(matches!(join(port().socket, &foreign, profile).await, Err(JoinError::Stranger(_))));
}

#[test]
fn a_token_expires_and_no_character_of_it_can_be_changed() {
    let authority = Authority::generate();
    let token = Token::new("box:7092".parse().unwrap(), &authority, 5 * DAY_MS);
    assert_eq!(token.pass.check(&authority, 5 * DAY_MS - 1), Ok(()));
    assert_eq!(token.pass.check(&authority, 5 * DAY_MS), Err(PassError::Expired));
    assert_eq!(token.pass.check(&Authority::generate(), 0), Err(PassError::Forged));

    let text = token.to_string();
    for (at, character) in text.char_indices() {
        assert!(text[..at].parse::<Token>().is_err());
        let changed = format!("{}{}{}", &text[..at], if character == 'A' { 'B' } else { 'A' }, &text[at + 1..]);
        let works =
            |it: Token| it.address == token.address && it.is_from(&authority) && it.pass.check(&authority, 0).is_ok();
        assert!(!changed.parse().is_ok_and(works), "{changed}");
    }
}

#[test]
fn a_certificate_expires_after_a_month_and_is_replaced_long_before() {
    let (authority, now) = (Authority::generate(), now_ms());
    let credentials = Credentials::new(authority.clone(), NodeId(1)).unwrap();
    let is_valid = |chain: &[_], day: i64| {
        let at = UnixTime::since_unix_epoch(Duration::from_millis((now + day * DAY_MS) as u64));
        let name = authority::name_of(NodeId(1)).try_into().unwrap();
        tls::Pinned(authority.fingerprint()).verify_server_cert(&chain[0], &chain[1..], &name, &[], at).is_ok()
    };
    let first = credentials.at(now).unwrap().cert.clone();
    assert_eq!([-8, -6, 29, 31].map(|day| is_valid(&first, day)), [false, true, true, false]);
    assert_eq!(credentials.at(now + DAY_MS / 2).unwrap().cert, first);
    assert_ne!(credentials.at(now + 2 * DAY_MS).unwrap().cert, first);
    assert!(is_valid(&credentials.at(now + 400 * DAY_MS).unwrap().cert, 400));
}
