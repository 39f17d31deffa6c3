//! The topics that a client may move records in.

use super::directory::{Listing, TopicKey};
use super::refusal::{Refusal, require};
use crate::auth::{Operation, Pass, Resource};
use crate::cluster::catalog::Topic;

/// A name is refused alike whether its topic exists or not. An id cannot be guessed, so an unknown one may be told so.
pub fn permitted_topic<'a>(
    listing: &'a Listing,
    pass: &Pass,
    operation: Operation,
    key: TopicKey,
) -> Result<&'a Topic, Refusal> {
    let topic = listing.topic(key);
    let name = match key {
        TopicKey::Name(name) => name,
        TopicKey::Id(_) => topic.clone()?.name.as_str(),
    };
    require(pass, operation, Resource::Topic(name)).and(topic)
}
