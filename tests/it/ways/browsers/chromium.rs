//! Chromium's own fetch, EventSource and WebSocket, on another site's page. Its part is `console/tests/visitor.js`.

use std::process::Command;

use serde_json::{Value, json};

use super::{PASSWORD, order, post};
use crate::api::text;
use crate::support::port::Port;
use crate::support::python::Dialogue;
use crate::support::{Authority, Node, project_file};

#[test]
fn another_site_s_page_sends_and_follows_over_tls_and_through_a_restart() {
    let site = Port::reserve();
    let options = Node::options().tls(&Authority::new("shop")).admin(PASSWORD).manifest("topics.chat.partitions = 2");
    let mut node = options.start();
    node.write("node.toml", format!("allow_origin = 'http://{}'", site.address));
    node.set_flags(&["--config", "node.toml"]);
    node.restart();
    order(&node, "user add shop");
    order(&node, "acl grant shop read,write --topic chat");
    let key = text(&post(&node, "users/shop/keys", json!({}))["key"]).to_owned();

    let mut command = Command::new("node");
    command.arg(project_file("console/tests/visitor.js"));
    let mut page =
        Dialogue::<Value>::start(command.args([&node.url(), &site.address.port().to_string(), &key, PASSWORD]));
    loop {
        match text(&page.receive()) {
            "restart" => node.restart(),
            "revoke" => order(&node, "acl revoke shop read --topic chat"),
            _ => break,
        }
        page.send(&"done");
    }
    page.finish();
}
