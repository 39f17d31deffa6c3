//! Which node leads what, and trying again until one does.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::ClientError;
use super::error::{check, only};
use super::link::Link;
use crate::kafka::messages::*;
use crate::kafka::wire::ErrorCode;
use crate::manifest::HostPort;

/// How long a request is tried again, from its first failure. Many elections long.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(50);

/// A place in [`Router::links`].
pub type Place = usize;

pub struct Router {
    /// To every node that has been heard of.
    links: Vec<Link>,
    /// Whom to ask what any node can answer.
    guide: Place,
    /// For each partition of a topic. Forgotten at every failure.
    leaders: HashMap<String, Vec<Option<Place>>>,
    /// No node took a connection at the last try, so there is no failover to wait for.
    deserted: bool,
}

/// The attempts at one request.
#[derive(Default)]
pub struct Attempts {
    deadline: Option<Instant>,
}

impl Router {
    pub fn new(first: Link) -> Router {
        Router { links: vec![first], guide: 0, leaders: HashMap::new(), deserted: false }
    }

    pub fn links(&mut self) -> &mut [Link] {
        &mut self.links
    }

    /// Gives an attempt's value, or `None` when it is time for another.
    pub async fn judge<T>(
        &mut self,
        outcome: Result<T, ClientError>,
        attempts: &mut Attempts,
    ) -> Result<Option<T>, ClientError> {
        let Err(error) = outcome else { return outcome.map(Some) };
        self.leaders.clear();
        let deadline = *attempts.deadline.get_or_insert_with(|| Instant::now() + PATIENCE);
        if std::mem::take(&mut self.deserted) || !error.is_retriable() || Instant::now() > deadline {
            return Err(error);
        }
        // A node that is cut off from the others would give the same wrong directions for ever.
        self.guide = (self.guide + 1) % self.links.len();
        sleep(RETRY_DELAY).await;
        Ok(None)
    }

    /// Asks one node after another, until one answers.
    pub async fn ask_any<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let (mut untried, mut all_refuse) = (self.links.len(), true);
        loop {
            match self.links[self.guide].call(request, Duration::ZERO).await {
                Err(error) if error.is_absence() => {
                    all_refuse &= matches!(error, ClientError::Connect { .. });
                    untried -= 1;
                    if untried == 0 {
                        self.deserted = all_refuse;
                        return Err(error);
                    }
                    self.guide = (self.guide + 1) % self.links.len();
                }
                answer => return answer,
            }
        }
    }

    pub async fn ask_leader<R: Request>(
        &mut self,
        topic: &str,
        partition: u32,
        request: &R,
    ) -> Result<R::Response, ClientError> {
        let leader = self.leader(topic, partition).await?;
        self.links[leader].call(request, Duration::ZERO).await
    }

    pub async fn leader(&mut self, topic: &str, partition: u32) -> Result<Place, ClientError> {
        if self.leaders.get(topic).is_none_or(|leaders| leaders.len() <= partition as usize) {
            self.look_up(topic, false).await?;
        }
        let leader = self.leaders[topic].get(partition as usize);
        leader
            .ok_or_else(|| ClientError::UnknownTopic(topic.to_owned()))?
            .ok_or_else(|| ClientError::NoLeader(topic.to_owned()))
    }

    /// Learns the topic's leaders, and returns how many partitions it has.
    pub async fn look_up(&mut self, topic: &str, create: bool) -> Result<u32, ClientError> {
        let request = MetadataRequest {
            topics: Some(vec![WantedTopic { name: Some(topic.to_owned()), ..Default::default() }]),
            allow_auto_topic_creation: create,
            ..Default::default()
        };
        let MetadataResponse { brokers, topics, .. } = self.ask_any(&request).await?;
        let places: HashMap<i32, Place> = match &brokers[..] {
            // A node always names itself, and the address that has just worked beats the one that it advertises.
            [alone] => [(alone.node_id, self.guide)].into(),
            several => several.iter().map(|broker| (broker.node_id, self.place(broker))).collect(),
        };
        let described = only(topics)?;
        if described.error == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION {
            return Err(ClientError::UnknownTopic(topic.to_owned()));
        }
        check(topic, described.error, None)?;
        let leaders = described.partitions.iter().map(|partition| places.get(&partition.leader_id).copied());
        self.leaders.insert(topic.to_owned(), leaders.collect());
        Ok(described.partitions.len() as u32)
    }

    fn place(&mut self, broker: &BrokerMetadata) -> Place {
        let address = HostPort { host: broker.host.clone(), port: broker.port as u16 }.to_string();
        self.links.iter().position(|link| link.address == address).unwrap_or_else(|| {
            self.links.push(self.links[0].beside(address));
            self.links.len() - 1
        })
    }
}
