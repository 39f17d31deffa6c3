use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

// The example in RFC 7677.
const FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const OWN_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const FINAL: &str =
    "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

fn challenge(password: &str, own_nonce: &str) -> (Challenge, String) {
    let salt = Secret::try_from("W22ZaJ0SNY7soEsUEjb6gQ==".to_owned()).unwrap();
    let credential = from_password(ScramHash::Sha256, salt, ITERATIONS, password);
    Challenge::new(ScramHash::Sha256, credential, &ClientFirst::parse(FIRST).unwrap(), own_nonce)
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..Default::default() }
}

#[test]
fn the_standards_example_succeeds_but_not_with_another_password_or_replayed() {
    let (right, reply) = challenge("pencil", OWN_NONCE);
    assert_eq!(reply, format!("r=rOprNGfwEbeRWgbNEkqO{OWN_NONCE},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"));
    assert_eq!(right.finish(FINAL).unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    assert_eq!(challenge("pen", OWN_NONCE).0.finish(FINAL), Err(LoginError::Refused));
    assert!(challenge("pencil", "another").0.finish(FINAL).is_err());
}

#[test]
fn any_edit_of_the_proof_or_what_it_signs_is_refused() {
    let (challenge, _) = challenge("pencil", OWN_NONCE);
    proptest!(seeded(), |(at in 0..FINAL.len(), cut in 0..4_usize, put in select(&["", ",", "=", "A", "é", ",p="][..]))| {
        let edited = [&FINAL[..at], put, FINAL.get(at + cut..).unwrap_or_default()].concat();
        prop_assert_eq!(challenge.finish(&edited).is_ok(), edited == FINAL);
    });
}

#[test]
fn any_name_survives_its_escaping() {
    let letters = proptest::collection::vec(select(&["a", ",", "=", "2C", "3D", "é", " "][..]), 1..8);
    proptest!(seeded(), |(letters in letters, acts in any::<bool>())| {
        let (name, escaped) = (letters.concat(), letters.concat().replace('=', "=3D").replace(',', "=2C"));
        let header = if acts { format!("y,a={escaped},") } else { "n,,".to_owned() };
        let bare = format!("n={escaped},r=nonce,other=1");
        let message = format!("{header}{bare}");
        prop_assert_eq!(ClientFirst::parse(&message), Ok(ClientFirst { header: &header, bare: &bare, name, nonce: "nonce" }));
    });
}

#[test]
fn noise_is_refused_or_split_without_loss() {
    let pieces = select(&["n,,n=", "n", "y", "p=", ",", ",r=", "a=", "m=", "c=biws", "=", "=2", "=2C", "é", "x"][..]);
    proptest!(seeded(), |(pieces in proptest::collection::vec(pieces, 0..8))| {
        let message = pieces.concat();
        if let Ok(first) = ClientFirst::parse(&message) {
            prop_assert_eq!([first.header, first.bare].concat(), message.as_str());
            prop_assert!(!first.name.is_empty() && !first.nonce.is_empty());
        }
        prop_assert!(ClientFinal::parse(&message).ok().is_none_or(|last| message.starts_with(last.without_proof)));
    });
    for refused in ["p=tls-unique,,n=a,r=b", "n,a=root,n=a,r=b", "n,,m=x,n=a,r=b", "n,,n=a=,r=b", "n,,n=a,r="] {
        assert!(ClientFirst::parse(refused).is_err(), "{refused}");
    }
}
