//! The login, message by message.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::{digest, hmac};

use super::*;
use crate::protocol::connection::metric;
use crate::support::{PATIENCE, eventually};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Runs a whole mechanism over `exchange`, which gives `None` once the node refuses.
fn authenticate(
    mechanism: &str,
    user: &str,
    password: &str,
    mut exchange: impl FnMut(String) -> Option<String>,
) -> Option<()> {
    let (algorithm, derivation) = match mechanism {
        "PLAIN" => return exchange(format!("\0{user}\0{password}")).map(|reply| assert_eq!(reply, "")),
        "SCRAM-SHA-256" => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        _ => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    };
    let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(algorithm, key), text.as_bytes()).as_ref().to_vec();
    let first = format!("n={user},r=nonce");
    let challenge = exchange(format!("n,,{first}"))?;
    let [nonce, salt, iterations] = Vec::from_iter(challenge.split(',').map(|part| &part[2..]))[..] else { panic!() };
    let mut salted = vec![0; algorithm.digest_algorithm().output_len()];
    let salt = BASE64.decode(salt).unwrap();
    pbkdf2::derive(derivation, iterations.parse().unwrap(), &salt, password.as_bytes(), &mut salted);

    let (client_key, signed) = (sign(&salted, "Client Key"), format!("{first},{challenge},c=biws,r={nonce}"));
    let mask = sign(digest::digest(algorithm.digest_algorithm(), &client_key).as_ref(), &signed);
    let proof = BASE64.encode(Vec::from_iter(client_key.iter().zip(mask).map(|(key, mask)| key ^ mask)));
    let verifier = exchange(format!("c=biws,r={nonce},p={proof}"))?;
    assert_eq!(verifier, format!("v={}", BASE64.encode(sign(&sign(&salted, "Server Key"), &signed))));
    Some(())
}

/// `version` is that of SaslAuthenticate, or `None` for the bare frames that follow a handshake of version 0. An error
/// has the number of the message that was refused, and what the node said.
fn log_in(
    node: &Node,
    mechanism: &str,
    version: Option<i16>,
    user: &str,
    password: &str,
) -> Result<Connection, String> {
    let mut connection = Connection::open(node);
    assert_eq!(connection.call(3, &ApiVersionsRequest::default()).error_code, 0);
    let greeting = connection.call(version.is_some().into(), &handshake(mechanism));
    assert_eq!((greeting.error_code, greeting.mechanisms), (0, MECHANISMS.map(text).to_vec()));
    let (mut count, mut said) = (0, None);
    let outcome = authenticate(mechanism, user, password, |message| {
        count += 1;
        let reply = if let Some(version) = version {
            let response =
                connection.call(version, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
            said = Some((response.error_code, response.error_message.map(|message| message.to_string())));
            (response.error_code == 0).then_some(response.auth_bytes)?
        } else {
            connection.send_frame(message.as_bytes());
            (connection.socket.peek(&mut [0]).ok()? > 0).then(|| connection.receive_frame())?
        };
        Some(String::from_utf8(reply.into()).unwrap())
    });
    if outcome.is_some() {
        return Ok(connection);
    }
    assert!(connection.closes());
    Err(format!("{count}: {said:?}"))
}

#[test]
fn every_mechanism_works_in_every_version_and_hides_who_exists() {
    let node = with_admin().start();
    let password = password_of("admin");
    for mechanism in MECHANISMS {
        for version in [None, Some(0), Some(1), Some(2)] {
            assert!(log_in(&node, mechanism, version, "admin", &password).unwrap().is_served());
        }
        for version in [None, Some(2)] {
            let wrong = log_in(&node, mechanism, version, "admin", "a guess").err().unwrap();
            assert!(version.is_none() || wrong.contains("(58, "), "{wrong}");
            assert_eq!(log_in(&node, mechanism, version, "stranger", &password).err(), Some(wrong));
        }
    }
    assert_eq!(metric(&node, r#"fatwood_auth_logins_total{method="scram",outcome="refused"}"#), Some(8));
    assert_eq!(metric(&node, r#"fatwood_auth_logins_total{method="password",outcome="refused"}"#), Some(4));
    assert!(!node.log().contains("a guess") && !node.log().contains(&password));
}

#[test]
fn a_login_out_of_order_or_too_long_is_closed() {
    let node = with_admin().start();
    let message = |text: String| SaslAuthenticateRequest::default().with_auth_bytes(text.into());
    let right = message(format!("\0admin\0{}", password_of("admin")));
    let after_handshake = || {
        let mut connection = Connection::open(&node);
        assert_eq!(connection.call(1, &handshake("PLAIN")).error_code, 0);
        connection
    };

    let mut kerberos = Connection::open(&node);
    let refusal = kerberos.call(1, &handshake("GSSAPI"));
    assert!(refusal.error_code == 33 && refusal.mechanisms.len() == 3 && kerberos.closes());
    let mut hasty = Connection::open(&node);
    assert!(hasty.call(1, &right).error_code == 34 && hasty.closes());
    let mut fickle = after_handshake();
    assert!(fickle.call(1, &handshake("PLAIN")).error_code == 34 && fickle.closes());
    assert!(!after_handshake().is_served());
    for malformed in [String::new(), "admin".to_owned(), format!("root\0admin\0{}", password_of("admin"))] {
        assert_eq!(after_handshake().call(1, &message(malformed)).error_code, 58);
    }
    let mut known = sign_in(&node, "admin");
    assert!(known.call(1, &handshake("PLAIN")).error_code == 34 && known.call(1, &right).error_code == 34);

    // Each of the two is refused for the size that it declares.
    let mut huge = Connection::open(&node);
    huge.socket.write_all(&(1_u32 << 20).to_be_bytes()).unwrap();
    let mut chatty = Connection::open(&node);
    chatty.send_frame(&[&b"\0\x12\0\0\0\0\0\x01\xff\xff"[..], &[0; 40_000]].concat());
    chatty.receive_frame();
    chatty.socket.write_all(&40_000_u32.to_be_bytes()).unwrap();
    assert!(huge.closes() && chatty.closes());
    let both = || (node.log().matches("more than 65536 bytes").count() == 2).then_some(());
    eventually(PATIENCE, "the reasons in the log", both);
}

#[test]
fn credentials_are_ignored_until_the_first_user_and_then_everyone_needs_them() {
    let node = Node::start();
    let (mut bare, mut silent) = (Connection::open(&node), Connection::open(&node));
    let mut configured = log_in(&node, "PLAIN", Some(1), "admin", "anything").unwrap();
    assert!(bare.is_served() && configured.is_served());
    assert!(log_in(&node, "SCRAM-SHA-256", Some(1), "admin", "anything").err().unwrap().contains("no users"));

    let mut founder = Connection::open(&node);
    assert_eq!(founder.add_user("admin"), 0);
    assert_eq!([&mut bare, &mut silent, &mut configured, &mut founder].map(Connection::is_served), [false; 4]);
    assert!(try_plain(&node, "admin", "anything").is_err());
    sign_in(&node, "admin").create("made-by-the-admin", 1);
}
