//! Signing in to the far side.

use serde_json::json;

use super::await_status;
use crate::chronicle::await_event;
use crate::support::{Authority, Node, PATIENCE, eventually};

const PASSWORD: &str = "correct horse battery";
const WRONG: &str = "wrong horse battery";

#[test]
fn a_mirror_signs_in_over_tls_and_says_what_is_wrong_without_the_password() {
    let authority = Authority::new("central");
    let central = Node::options().tls(&authority).admin(PASSWORD).manifest("topics.news.partitions = 1").start();
    central.run_with_input(&["produce", "news"], b"hello\n").success();
    let edge = Node::options().env("CENTRAL_PASSWORD", PASSWORD).env("FATWOOD_SECRETS", ".").start();
    edge.write("ca.pem", authority.pem());
    edge.write("other.pem", Authority::new("other").pem());
    edge.write("password", WRONG);
    edge.write("data/note", PASSWORD);
    authority.certify("admin", edge.folder());
    let by_variable = "user = 'admin'\npassword_env = 'CENTRAL_PASSWORD'";
    let ways = [
        ("plain", format!("ca_file = './ca.pem'\nsasl = 'plain'\n{by_variable}")),
        ("scram", format!("ca_file = './ca.pem'\nsasl = 'SCRAM-SHA-256'\n{by_variable}")),
        ("certified", "ca_file = './ca.pem'\nclient_cert = './admin.pem'\nclient_key = './admin.key'".to_owned()),
        ("mistyped", "ca_file = './ca.pem'\nuser = 'admin'\npassword_file = './password'".to_owned()),
        ("distrustful", format!("ca_file = './other.pem'\n{by_variable}")),
        ("prying", "ca_file = './ca.pem'\nuser = 'admin'\npassword_file = './data/note'".to_owned()),
        ("unset", "ca_file = './ca.pem'\nuser = 'admin'\npassword_env = 'NO_SUCH_PASSWORD'".to_owned()),
    ];
    let section = |(name, keys): &(&str, String)| {
        format!(
            "[mirrors.{name}]\nbootstrap = '{}'\npull = ['{name}']\nrename.{name} = 'news'\n{keys}\n",
            central.kafka()
        )
    };
    edge.apply(&String::from_iter(ways.iter().map(section))).success();

    for (name, advice) in [
        ("mistyped", "check the user, the password"),
        ("distrustful", "certificate"),
        ("prying", "data folder"),
        ("unset", "NO_SUCH_PASSWORD"),
    ] {
        let status = await_status(&edge, name, json!({"/link": "down", "/state": "failed"}));
        assert!(status["error"].as_str().unwrap().contains(advice), "{status}");
    }
    let http = edge.url().replace("http://", "");
    edge.apply(&format!("[mirrors.astray]\nbootstrap = '{http}'\npush = ['t']")).success();
    eventually(PATIENCE, "advice about the port", || {
        edge.status_of("mirrors", "astray")["reason"].as_str()?.contains("its Kafka port").then_some(())
    });
    edge.write("password", format!("{PASSWORD}\n"));
    for name in ["plain", "scram", "certified", "mistyped"] {
        assert_eq!(edge.connect().await_records(name, 1)[0].text(), "hello");
    }
    await_event(&edge, json!({"type": "mirror_link_back", "mirror": "mistyped"}));
    let said = [edge.log(), edge.status().to_string(), edge.run(&["consume", "fatwood.events", "--exit"]).success()];
    assert!(!said.concat().contains("horse"));
}
