//! Real clients, with each mechanism.

use std::process::Command;

use super::*;
use crate::support::Finished;
use crate::support::python::script;

fn run_script(client: &str) {
    let node = with_admin().manifest("[topics.\"ann.orders\"]\n[topics.payroll]").start();
    Finished::run(script("access.py").args([client, &node.kafka(), &password_of("admin")]), b"").success();
}

#[test]
fn confluent_kafka_manages_a_user_who_then_works_within_its_rights() {
    run_script("confluent_kafka");
}

#[test]
fn kafka_python_manages_a_user_who_then_works_within_its_rights() {
    run_script("kafka_python");
}

#[test]
fn kcat_signs_in_with_each_mechanism() {
    let node = with_admin().manifest("[topics.orders]").start();
    node.run_with_input(&["user", "add", "ann"], password_of("ann").as_bytes()).success();
    node.run(&["acl", "grant", "ann", "read,write", "--topic", "orders"]).success();
    let kcat = |mechanism: &str, password: &str, flags: &[&str]| {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &node.kafka(), "-m", "60", "-Xsecurity.protocol=SASL_PLAINTEXT", "-Xsasl.username=ann"]);
        kcat.args([format!("-Xsasl.mechanism={mechanism}"), format!("-Xsasl.password={password}")]);
        Finished::run(kcat.args(["-t", "orders"]).args(flags), format!("{mechanism}\n").as_bytes())
    };
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        kcat(mechanism, &password_of("ann"), &["-P", "-Xenable.idempotence=true"]).success();
        let read = kcat(mechanism, &password_of("ann"), &["-C", "-o", "-1", "-c", "1"]).success();
        assert_eq!(read.trim(), mechanism);
        let refused = kcat(mechanism, "wrong", &["-P"]);
        assert!(refused.code != Some(0) && refused.stderr.contains("the credentials are not valid"), "{refused:?}");
    }
}
