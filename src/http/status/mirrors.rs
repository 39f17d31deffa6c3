//! The mirrors' part of the status as text.

use std::fmt::{self, Display};

use super::table;
use crate::mirror::{Figures, FlowStatus, LinkState, MirrorStatus};
use crate::telemetry::Health;

const HEAD: [&str; 9] = ["MIRROR", "STATE", "LINK", "WAY", "TOPIC", "FAR SIDE", "LAG", "DROPPED", "LOST"];

pub fn write_table(f: &mut fmt::Formatter, mirrors: &[MirrorStatus]) -> fmt::Result {
    table(f, HEAD, mirrors.iter().flat_map(|mirror| mirror.topics.iter().map(move |flow| row(mirror, flow))))
}

pub fn write_troubles(f: &mut fmt::Formatter, mirrors: &[MirrorStatus]) -> fmt::Result {
    for MirrorStatus { name, link, dead_letter, dead_letters, topics, .. } in mirrors {
        let trouble = |flow: &FlowStatus| match &flow.health {
            Health::Failed { error: cause } | Health::Waiting { reason: cause } => Some(match link {
                LinkState::Down => cause.clone(),
                _ => format!("cannot {} {}: {cause}", flow.direction, flow.topic),
            }),
            _ => None,
        };
        let mut troubles = Vec::from_iter(topics.iter().filter_map(trouble));
        troubles.dedup();
        troubles
            .extend((*dead_letters > 0).then(|| format!("{dead_letter} has {dead_letters} that could not be copied")));
        troubles.iter().try_for_each(|trouble| writeln!(f, "mirror {name}: {trouble}"))?;
    }
    Ok(())
}

fn row(mirror: &MirrorStatus, flow: &FlowStatus) -> [String; 9] {
    let Figures { lag, dropped, lost } = flow.figures;
    let link = match mirror.link {
        LinkState::Up => "up",
        LinkState::Connecting => "connecting",
        LinkState::Down => "down",
    };
    let (far, lag) =
        (format!("{}/{}", mirror.bootstrap, flow.far_topic), lag.map_or("?".to_owned(), |lag| lag.to_string()));
    let cells: [&dyn Display; 9] =
        [&mirror.name, &flow.health.state(), &link, &flow.direction, &flow.topic, &far, &lag, &dropped, &lost];
    cells.map(ToString::to_string)
}
