//! Why a stream ends, and the last message, which says so.

use std::time::Duration;

use axum::extract::ws::close_code;
use serde::Serialize;

use super::feed::Message;
use crate::browse::Lapse;

#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error("the client has left")]
    Left,
    #[error("the client sent a frame that is malformed or too large")]
    Broken,
    #[error("this socket takes no messages; POST records to /api/topics/NAME/records")]
    Unasked,
    #[error("the client did not take its messages for {0:?}; come back with the last cursor")]
    Stalled(Duration),
    #[error("the client took nothing of a large record, while others waited for its room")]
    Crowding,
    #[error("the client answered no ping for {0:?}; come back with the last cursor")]
    Silent(Duration),
    #[error("the node is stopping; come back with the last cursor, here or on another node")]
    Stopping,
    /// Or it is not ready.
    #[error("{0}")]
    Busy(String),
    #[error("the token has expired; come back with a new one, and the last cursor")]
    Expired,
    #[error("this user may no longer read the topic")]
    Denied,
    #[error(transparent)]
    Lapse(#[from] Lapse),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "end")]
struct Farewell {
    reason: &'static str,
    message: String,
    /// Whether the same request, with the last cursor, may succeed.
    retry: bool,
}

impl Ending {
    pub fn reason(&self) -> &'static str {
        match self {
            Ending::Left => "left",
            Ending::Broken => "broken",
            Ending::Unasked => "invalid",
            Ending::Stalled(_) => "stalled",
            Ending::Crowding => "crowding",
            Ending::Silent(_) => "silent",
            Ending::Stopping => "stopping",
            Ending::Busy(_) => "busy",
            Ending::Expired => "expired",
            Ending::Denied => "denied",
            Ending::Lapse(Lapse::Deleted) => "deleted",
            Ending::Lapse(Lapse::Rewound(_)) => "rewound",
        }
    }

    pub fn close_code(&self) -> u16 {
        match self {
            Ending::Left => close_code::NORMAL,
            Ending::Broken => close_code::PROTOCOL,
            Ending::Unasked => close_code::UNSUPPORTED,
            Ending::Stopping => close_code::AWAY,
            Ending::Stalled(_) | Ending::Crowding | Ending::Silent(_) | Ending::Busy(_) => close_code::AGAIN,
            Ending::Expired | Ending::Denied | Ending::Lapse(_) => close_code::POLICY,
        }
    }

    /// It has no cursor, since messages that were on their way may have been dropped.
    pub fn message(&self) -> Message {
        let retry = matches!(self.close_code(), close_code::AWAY | close_code::AGAIN);
        Message::new("end", None, &Farewell { reason: self.reason(), message: self.to_string(), retry })
    }
}
