//! Every API that the node advertises, in every version, without credentials and with too few rights.

mod requests;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;

use uuid::Uuid;

use super::*;
use crate::protocol::batches::{batch, values};
use crate::protocol::groups::{codes, commit_request};
use crate::support::{PATIENCE, eventually};
use crate::transactions::{Producer, added};

/// A topic, a group and a transactional id that exist, and a name that is none's.
const SECRET: &str = "secret";
const ABSENT: &str = "absent";

/// What a user without rights gets.
#[derive(Clone, Copy, PartialEq)]
enum Refusal {
    /// This code, and so does a user who may describe everything.
    Always(i16),
    /// This code, unless it may describe.
    Undescribed(i16),
    /// An answer with nothing in it that needs a right.
    Filtered,
}

struct Walk {
    node: Node,
    /// Has no rights.
    ann: Connection,
    /// May describe everything, and no more.
    bob: Connection,
    secret_id: Uuid,
    advertised: BTreeMap<i16, RangeInclusive<i16>>,
    walked: Vec<i16>,
    failures: Vec<String>,
}

impl Walk {
    /// `request` takes the version, and the name of a topic, a group or a transactional id.
    fn visit<R: Request<Response: Debug>>(&mut self, refusal: Refusal, request: impl Fn(i16, &str) -> R) {
        self.walked.push(R::KEY);
        // The oldest versions of Produce are advertised, but refused for everyone.
        for version in self.advertised[&R::KEY].clone().filter(|&version| version >= R::VERSIONS.min) {
            let mut fail = |what: String| self.failures.push(format!("{:?} v{version}: {what}", api(R::KEY)));
            let mut stranger = Connection::open(&self.node);
            stranger.send(version, &request(version, SECRET));
            if !stranger.closes() {
                fail("it is answered without credentials".to_owned());
            }
            let ask = |user: &mut Connection, name| format!("{:?}", user.call(version, &request(version, name)));
            let (secret, absent) = (ask(&mut self.ann, SECRET), ask(&mut self.ann, ABSENT));
            if secret != absent.replace(ABSENT, SECRET) {
                fail(format!("it tells what exists: {secret} and {absent}"));
            }
            let has = |answer: &str, code| answer.contains(&format!("error_code: {code},"));
            let is_refused = match refusal {
                Refusal::Always(code) => has(&secret, code) && has(&ask(&mut self.bob, SECRET), code),
                Refusal::Undescribed(code) => has(&secret, code) && !has(&ask(&mut self.bob, SECRET), code),
                Refusal::Filtered => true,
            };
            if !is_refused || absent.contains(SECRET) || absent.contains("fatwood.") {
                fail(format!("ann gets {absent}, and bob gets {}", ask(&mut self.bob, SECRET)));
            }
        }
    }
}

fn api(key: i16) -> ApiKey {
    key.try_into().unwrap()
}

/// All that a refused request might have changed.
fn state(admin: &mut Connection) -> String {
    let topics = admin.call(12, &MetadataRequest::default().with_topics(None)).topics.into_iter();
    let topics = Vec::from_iter(topics.map(|topic| (topic.name, topic.partitions.len())));
    let records = values(&admin.read(SECRET));
    let configs = admin.call(4, &requests::describe_configs(SECRET));
    let offsets = admin.call(7, &OffsetFetchRequest::default().with_group_id(GroupId(text(SECRET))).with_topics(None));
    let groups = admin.call(4, &ListGroupsRequest::default());
    let users = admin.call(0, &DescribeUserScramCredentialsRequest::default());
    let (acls, quotas) = (admin.call(3, &describe_every_acl()), admin.call(1, &DescribeClientQuotasRequest::default()));
    let ids = [SECRET, ABSENT].map(|id| text(id).into());
    let transactions = admin.call(0, &DescribeTransactionsRequest::default().with_transactional_ids(ids.into()));
    format!("{:#?}", (topics, records, configs, offsets, groups, users, acls, quotas, transactions))
}

#[test]
fn every_api_is_refused_without_credentials_and_with_too_few_rights() {
    let (node, mut admin) = guarded_node();
    let secret_id = admin.create(SECRET, 1);
    admin.produce(SECRET, 0, batch(&["a secret"])).unwrap();
    let mut commit = commit_request(SECRET, &[(0, 1)]);
    commit.topics[0].name = TopicName(text(SECRET));
    eventually(PATIENCE, "a commit", || (codes(admin.call(8, &commit)) == [0]).then_some(()));
    assert_eq!(admin.add_user("bob"), 0);
    let everything = [(TOPIC, "*"), (GROUP, "*"), (TRANSACTIONAL_ID, "*"), (CLUSTER, "kafka-cluster")];
    admin.grant(&everything.map(|(kind, name)| acl("bob", DESCRIBE, kind, name)));
    let mut producer = Producer::unstarted(&node.kafka(), SECRET);
    assert_eq!(producer.init_on(&mut admin), 0);
    assert_eq!(added(&admin.call(3, &producer.adding(&[(SECRET, 0)]))), [0]);
    let before = state(&mut admin);

    let apis = Connection::open(&node).call(0, &ApiVersionsRequest::default()).api_keys;
    let advertised = apis.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
    let (ann, bob) = (sign_in(&node, "ann"), sign_in(&node, "bob"));
    let logins = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].map(|api| api as i16);
    let mut walk = Walk { node, ann, bob, secret_id, advertised, walked: logins.into(), failures: Vec::new() };
    requests::records(&mut walk);
    requests::discovery(&mut walk);
    requests::topics(&mut walk);
    requests::groups(&mut walk);
    requests::transactions(&mut walk, &producer);
    requests::access(&mut walk);

    let missed = Vec::from_iter(walk.advertised.keys().filter(|key| !walk.walked.contains(key)).map(|&key| api(key)));
    assert_eq!(missed, [], "these APIs need a request in this test");
    assert!(walk.failures.is_empty(), "{}", walk.failures.join("\n"));
    assert_eq!(state(&mut admin), before);
}
