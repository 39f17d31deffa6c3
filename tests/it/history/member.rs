//! A real member of a consumer group, and all that it has done.

use std::collections::BTreeMap;

use super::Event;
use crate::support::python::{Dialogue, script};

pub struct Member {
    consumer: Dialogue<Vec<(String, Event)>>,
    /// By topic.
    events: BTreeMap<String, Vec<Event>>,
    /// The furthest offset that it has polled in each topic and partition, plus one.
    pub reach: BTreeMap<(String, u32), usize>,
    pub polls: usize,
    /// Of single partitions, like `commits`.
    pub assignments: usize,
    /// Those that were acknowledged.
    pub commits: usize,
}

impl Member {
    pub fn start(bootstrap: &str, group: &str, topics: &[&str]) -> Member {
        let consumer = Dialogue::start(script("steady_consumer.py").args([bootstrap, group]).args(topics));
        Member { consumer, events: BTreeMap::new(), reach: BTreeMap::new(), polls: 0, assignments: 0, commits: 0 }
    }

    /// Takes in what it has done since the last call.
    pub fn collect(&mut self) {
        self.tell("report");
    }

    /// Makes it leave the group and join again.
    pub fn rejoin(&mut self) {
        self.tell("rejoin");
    }

    pub fn events(&self, topic: &str) -> &[Event] {
        self.events.get(topic).map_or(&[], Vec::as_slice)
    }

    fn tell(&mut self, command: &str) {
        self.consumer.send(&command);
        for (topic, event) in self.consumer.receive() {
            match event {
                Event::Assigned { .. } => self.assignments += 1,
                Event::Committed { commit, .. } => self.commits += usize::from(commit.acknowledged),
                Event::Polled { partition, offset, .. } => {
                    let reach = self.reach.entry((topic.clone(), partition)).or_default();
                    *reach = (*reach).max(offset as usize + 1);
                    self.polls += 1;
                }
            }
            self.events.entry(topic).or_default().push(event);
        }
    }
}
