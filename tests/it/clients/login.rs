//! SASL over TLS.

use serde_json::json;

use super::driver::Client;
use crate::support::{Authority, Finished, Node, Stored};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
const PASSWORD: &str = "ann's secret, with = and ,";

pub fn each_mechanism_signs_in_over_tls(client: Client) {
    let node = Node::options().tls(&Authority::new("shop")).admin("admin's secret").manifest("[topics.orders]").start();
    node.run_with_input(&["user", "add", "ann"], PASSWORD.as_bytes()).success();
    node.run(&["acl", "grant", "ann", "read,write", "--topic", "orders", "--group", "billing"]).success();
    let authority = node.folder().join("ca.pem");
    let login = |mechanism, password| {
        let authority = authority.to_str().unwrap();
        [("SASL_MECHANISM", mechanism), ("SASL_USER", "ann"), ("SASL_PASSWORD", password), ("CA_FILE", authority)]
    };
    let produce = |mechanism, password| {
        let mut command = client.command(&node.kafka(), &["produce", "orders", "none"]);
        let document = json!({ "headers": [], "records": [["key", mechanism]] }).to_string();
        Finished::run(command.envs(login(mechanism, password)), document.as_bytes())
    };

    let refused = produce("SCRAM-SHA-256", "wrong");
    assert!(refused.code != Some(0), "{refused:?}");
    for mechanism in MECHANISMS {
        produce(mechanism, PASSWORD).success();
    }

    let member = client.join_with(&node, "orders", "billing", &login("SCRAM-SHA-512", PASSWORD));
    assert_eq!(Vec::from_iter(member.take(3).iter().map(Stored::text)), MECHANISMS);
    member.leave();
}
