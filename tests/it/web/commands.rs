//! `fatwood user` and `fatwood acl`, and the credentials that every command takes.

use std::thread;

use serde_json::json;

use super::{PASSWORD, add_user, ask, assert_fails, order, run_as, run_with};
use crate::api::call_by;
use crate::support::node::basic;
use crate::support::{Authority, Cluster, Node, PATIENCE, eventually};

#[test]
fn users_keys_and_acls_are_managed_from_the_first_user_to_the_last() {
    let node = Node::start();
    let root = |line: &str| run_as(&node, "root", line, "");
    assert!(order(&node, "user list").starts_with("There are no users"));
    run_as(&node, "nobody", "produce orders", "one").success();
    assert_fails(run_with(&node, &[], "user add root", ""), 2, "no password was given");
    assert_fails(run_with(&node, &[], "user add root --no-password", ""), 2, "needs a password");
    let added = run_with(&node, &[], "user add root", &format!("{PASSWORD}\r\n")).success();
    assert_eq!(added, "Added the admin root. From now on every client must sign in.\n");
    assert_fails(run_with(&node, &[], "status", ""), 1, "--user");
    assert_fails(run_with(&node, &[], "status --user root", ""), 2, "FATWOOD_PASSWORD");
    assert_fails(run_as(&node, "nobody", "status", ""), 1, "not valid");

    let name = "svc/billing@shop?";
    let variables = [("FATWOOD_USER", "root"), ("FATWOOD_PASSWORD", PASSWORD), ("FATWOOD_NEW_PASSWORD", "a:b")];
    run_with(&node, &variables, &format!("user add {name}"), "").success();
    assert_fails(run_with(&node, &variables, &format!("user add {name}"), ""), 1, "already exists");
    node.write("password", "a:b\n");
    let billing =
        |line: &str, stdin| run_with(&node, &[], &format!("{line} --user {name} --password-file password"), stdin);
    assert_fails(billing("user list", ""), 1, "admin");
    assert_fails(billing("consume orders --exit", ""), 1, "fatwood acl grant");
    let granted = root(&format!("acl grant {name} read --topic ord* --group billing")).success();
    assert_eq!(granted.replace("added: ", ""), root("acl list").success());
    assert!(granted.contains(r#"read on every topic that starts with "ord""#), "{granted}");
    assert_eq!(billing("consume orders --exit", "").success(), "one\n");
    assert_fails(billing("produce orders", "two"), 1, "fatwood acl grant");
    root("acl grant * write --topic orders").success();
    billing("produce orders", "two").success();
    assert!(billing("status", "").success().contains("orders"));

    let key = root(&format!("user key add {name} --label nightly")).success();
    let by_key = |line| run_with(&node, &[("FATWOOD_API_KEY", key.trim())], line, "");
    assert_eq!(by_key("consume orders --exit").success(), "one\ntwo\n");
    assert_eq!(ask(&node, Some(&basic("", key.trim())), "GET /api/status", "").json()["visitor"]["user"], name);
    root("user quota * --produce 1MiB").success();
    let listed = root("user list --json").json::<serde_json::Value>()["users"][1].clone();
    assert_eq!(listed["quota"], json!({"producer_byte_rate": 1 << 20, "consumer_byte_rate": null}));
    let (id, table) = (listed["keys"][0]["id"].as_str().unwrap(), root("user list").success());
    assert!(table.contains(id) && table.contains("nightly") && !table.contains(key.trim()), "{table}");
    root(&format!("user key remove {id}")).success();
    assert_fails(by_key("status"), 1, "not valid");

    root(&format!("acl revoke {name} read --topic ord*")).success();
    assert_fails(root(&format!("acl revoke {name} read --topic ord*")), 1, "no such ACL");
    assert_fails(billing("consume orders --exit", ""), 1, "fatwood acl grant");
    assert_fails(root("acl grant root reed --topic t"), 2, "the choices are");
    assert_fails(root("user quota rot --produce 1MiB"), 1, r#"did you mean "root""#);

    run_as(&node, "root", &format!("user password {name}"), PASSWORD).success();
    assert_fails(billing("status", ""), 1, "not valid");
    assert_fails(root("user remove root"), 1, "last admin");
    root(&format!("user promote {name}")).success();
    run_as(&node, name, "user demote root", "").success();
    assert_fails(root("backup copy"), 1, "admin");
    run_as(&node, name, "user remove root", "").success();
    assert!(run_as(&node, name, &format!("user remove {name}"), "").success().contains("It was the last"));
    assert_eq!(order(&node, "consume orders --exit"), "one\ntwo\n");
}

#[test]
fn three_nodes_share_their_users_over_tls_through_a_failover() {
    let authority = Authority::new("shop");
    let mut cluster = Cluster::start_with(3, || Node::options().tls(&authority).admin(PASSWORD));
    cluster[1].apply("topics.orders.partitions = 3").success();
    add_user(&cluster[2], "ann");
    let await_status = |node: &Node, user: &str, route: &str, status: u16| {
        eventually(PATIENCE, route, || {
            (ask(node, Some(&basic(user, PASSWORD)), route, "").status == status).then_some(())
        });
    };
    cluster.running().for_each(|node| await_status(node, "ann", "GET /api/topics/orders/records", 403));
    order(&cluster[3], "acl grant ann read,write --topic orders");
    cluster.running().for_each(|node| await_status(node, "ann", "GET /api/topics/orders/records", 200));
    cluster.settle();
    run_as(&cluster[1], "ann", "produce orders --key-separator =", "a=1\nb=2\nc=3\nd=4\ne=5\nf=6").success();

    cluster[1].kill();
    let consumed = run_as(&cluster[2], "ann", "consume orders --exit", "").success();
    assert_eq!(consumed.lines().map(|line| line.parse::<u32>().unwrap()).sum::<u32>(), 21);
    let removal = ask(&cluster[2], Some(&basic("admin", PASSWORD)), "DELETE /api/users/ann", "");
    assert!([204, 404].contains(&removal.status), "{removal:?}");

    // The node that missed this must not serve by the rights that it remembers, even with no one to tell it.
    [2, 3].into_iter().for_each(|id| cluster[id].kill());
    cluster[1].launch();
    assert_eq!(cluster[1].get("/health/ready").0, 503);
    let (agent, url) = (cluster[1].agent(), cluster[1].url());
    let early = thread::spawn(move || {
        call_by(&agent, &url, "GET /api/topics/orders/records", &[("authorization", &basic("ann", PASSWORD))], "")
    });
    cluster[2].restart();
    let early = early.join().unwrap();
    assert!([401, 503].contains(&early.status), "{early:?}");
    await_status(&cluster[1], "ann", "GET /api/topics/orders/records", 401);
    ask(&cluster[1], None, "GET /api/status", "").refuses(401, "unauthenticated", "sign in");
}
