//! Users, ACLs, quotas and limits, as Kafka clients meet them.

mod acls;
mod clients;
mod cluster;
mod limits;
mod quotas;
mod sasl;
mod transactions;
mod users;
mod walk;

use std::num::NonZero;

use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use ring::pbkdf2;

use crate::protocol::connection::{Connection, Sent, text};
use crate::support::Node;
use crate::support::node::NodeOptions;

// Resource types, pattern types, operations and permissions.
const ANY: i8 = 1;
const TOPIC: i8 = 2;
const GROUP: i8 = 3;
const CLUSTER: i8 = 4;
const TRANSACTIONAL_ID: i8 = 5;
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const ALL: i8 = 2;
const READ: i8 = 3;
const WRITE: i8 = 4;
const ALTER: i8 = 7;
const DESCRIBE: i8 = 8;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

fn password_of(user: &str) -> String {
    format!("{user}'s sécret")
}

fn with_admin() -> NodeOptions {
    Node::options().admin(&password_of("admin"))
}

/// A node with the user `admin`, the user `ann` who has no rights, and the topic `t`. The connection is the admin's.
pub fn guarded_node() -> (Node, Connection) {
    let node = with_admin().start();
    let mut admin = sign_in(&node, "admin");
    assert_eq!(admin.add_user("ann"), 0);
    admin.create("t", 1);
    (node, admin)
}

#[track_caller]
pub fn sign_in(node: &Node, user: &str) -> Connection {
    try_plain(node, user, &password_of(user)).unwrap()
}

/// The connection, or the error code and its message.
fn try_plain(node: &Node, user: &str, password: &str) -> Result<Connection, (i16, String)> {
    let mut connection = Connection::open(node);
    assert_eq!(connection.call(1, &handshake("PLAIN")).error_code, 0);
    let message = format!("\0{user}\0{password}");
    let response = connection.call(2, &SaslAuthenticateRequest::default().with_auth_bytes(message.into()));
    match response.error_code {
        0 => Ok(connection),
        code => Err((code, response.error_message.unwrap().to_string())),
    }
}

fn handshake(mechanism: &str) -> SaslHandshakeRequest {
    SaslHandshakeRequest::default().with_mechanism(text(mechanism))
}

/// Of SCRAM-SHA-256.
fn upsertion(user: &str, password: &str) -> ScramCredentialUpsertion {
    let (salt, mut salted) = (&b"salt"[..], vec![0; 32]);
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, NonZero::new(4096).unwrap(), salt, password.as_bytes(), &mut salted);
    let upsertion = ScramCredentialUpsertion::default().with_name(text(user)).with_mechanism(1).with_iterations(4096);
    upsertion.with_salt(salt.into()).with_salted_password(salted.into())
}

/// Allows `user` from any host. A name that ends with a dot is a prefix.
pub fn acl(user: &str, operation: i8, resource_type: i8, name: &str) -> AclCreation {
    AclCreation::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_resource_pattern_type(if name.ends_with('.') { PREFIXED } else { LITERAL })
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(operation)
        .with_permission_type(ALLOW)
}

fn every_acl() -> DeleteAclsFilter {
    let unnamed = DeleteAclsFilter::default().with_resource_name_filter(None).with_principal_filter(None);
    let any = unnamed.with_host_filter(None).with_resource_type_filter(ANY).with_pattern_type_filter(ANY);
    any.with_operation(ANY).with_permission_type(ANY)
}

fn describe_every_acl() -> DescribeAclsRequest {
    let unnamed = DescribeAclsRequest::default().with_resource_name_filter(None).with_principal_filter(None);
    let any = unnamed.with_host_filter(None).with_resource_type_filter(ANY).with_pattern_type_filter(ANY);
    any.with_operation(ANY).with_permission_type(ANY)
}

impl Connection {
    /// Gives the error code, like the next two.
    fn upsert(&mut self, upsertion: ScramCredentialUpsertion) -> i16 {
        self.call(0, &AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion])).results[0]
            .error_code
    }

    fn add_user(&mut self, user: &str) -> i16 {
        self.upsert(upsertion(user, &password_of(user)))
    }

    fn delete_credential(&mut self, user: &str, mechanism: i8) -> i16 {
        let deletions = vec![ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(mechanism)];
        self.call(0, &AlterUserScramCredentialsRequest::default().with_deletions(deletions)).results[0].error_code
    }

    #[track_caller]
    pub fn grant(&mut self, acls: &[AclCreation]) {
        let results = self.call(3, &CreateAclsRequest::default().with_creations(acls.to_vec())).results;
        assert!(results.len() == acls.len() && results.iter().all(|result| result.error_code == 0), "{results:?}");
    }

    #[track_caller]
    fn revoke_all(&mut self) {
        let response = self.call(3, &DeleteAclsRequest::default().with_filters(vec![every_acl()]));
        assert_eq!(response.filter_results[0].error_code, 0);
    }

    /// `None` if the node closes the connection instead.
    fn receive_unless_closed<R: Request>(&mut self, sent: Sent<R>) -> Option<R::Response> {
        if self.socket.peek(&mut [0]).is_ok_and(|count| count > 0) {
            return Some(self.receive(sent));
        }
        assert!(self.closes());
        None
    }

    /// Whether a request that needs authentication, but no right, gets an answer.
    fn is_served(&mut self) -> bool {
        let sent = self.send(1, &MetadataRequest::default());
        self.receive_unless_closed(sent).is_some()
    }
}
