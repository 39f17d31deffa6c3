//! Turns what a follower reads into messages, at its client's pace and within its user's rights and quota.

use std::time::Duration;

use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::{Interval, sleep};

use super::ending::Ending;
use super::seats::{BEATS, Seat};
use crate::auth::{Flow, Operation, Pass, Resource};
use crate::browse::{Berth, Cursor, Follower, News};
use crate::cluster::{Metadata, now_ms, unblock};

/// A piece takes no further message once it has this much.
const PIECE_BYTES: usize = 64 << 10;
/// A wait for the quota is worked out again this often, since the quota may have been raised.
const DEBT_PAUSE_MAX: Duration = Duration::from_secs(1);

pub struct Message {
    pub kind: &'static str,
    pub cursor: Option<String>,
    /// On one line.
    pub json: String,
}

/// Messages that are written together.
#[derive(Default)]
pub struct Piece {
    pub messages: Vec<Message>,
    pub berth: Option<Berth>,
}

pub struct Feed {
    pub follower: Follower,
    pub warrant: Warrant,
}

/// By what right a stream goes on.
pub struct Warrant {
    pub pass: Pass,
    pub topic: String,
    /// That of its token.
    pub expires_ms: Option<i64>,
    pub metadata: Metadata,
}

/// The way to the client. It holds one piece.
struct Outlet<'a> {
    pieces: &'a mpsc::Sender<Piece>,
    beats: Interval,
    /// Beats since the client last made room.
    missed: u32,
    timeout: Duration,
}

#[derive(Serialize)]
struct Told<'a> {
    #[serde(flatten)]
    news: &'a News,
    cursor: &'a str,
}

impl Message {
    pub fn new(kind: &'static str, cursor: Option<String>, body: &impl Serialize) -> Message {
        Message { kind, cursor, json: serde_json::to_string(body).expect("a message has only string keys") }
    }

    fn of(news: &News, cursor: &Cursor) -> Message {
        let cursor = cursor.to_string();
        Message::new(news.name(), Some(cursor.clone()), &Told { news, cursor: &cursor })
    }
}

impl Piece {
    pub fn of(message: Message) -> Piece {
        Piece { messages: vec![message], berth: None }
    }

    pub fn size_bytes(&self) -> usize {
        self.messages.iter().map(|message| message.json.len()).sum()
    }

    fn next(follower: &mut Follower) -> Piece {
        let (mut messages, mut size_bytes) = (Vec::new(), 0);
        while size_bytes < PIECE_BYTES
            && let Some(news) = follower.poll_news()
        {
            let message = Message::of(&news, &follower.cursor());
            size_bytes += message.json.len();
            messages.push(message);
        }
        Piece { messages, berth: follower.berth() }
    }
}

impl Feed {
    pub async fn run(self, seat: &Seat, pieces: &mpsc::Sender<Piece>) -> Ending {
        let outlet = Outlet { pieces, beats: seat.beats(), missed: 0, timeout: seat.timeout() };
        tokio::select! {
            // The warrant is looked at first, so that nothing is sent once this node knows that it has ended.
            biased;
            ending = self.warrant.lapse() => ending,
            () = seat.stopping() => Ending::Stopping,
            () = pieces.closed() => Ending::Left,
            () = seat.crowding() => Ending::Crowding,
            Err(ending) = pump(self.follower, &self.warrant.pass, outlet) => ending,
        }
    }
}

async fn pump(mut follower: Follower, pass: &Pass, mut outlet: Outlet<'_>) -> Result<(), Ending> {
    loop {
        let piece;
        (piece, follower) = match follower.berth() {
            Some(_) => unblock(move || (Piece::next(&mut follower), follower)).await,
            None => (Piece::next(&mut follower), follower),
        };
        if !piece.messages.is_empty() {
            pass.charge(Flow::Consume, piece.size_bytes());
            outlet.send(piece).await?;
            continue;
        }
        drop(piece);
        follower.vacate();
        let cursor = follower.cursor();
        let advance = async {
            while let debt = pass.delay(Flow::Consume)
                && !debt.is_zero()
            {
                sleep(debt.min(DEBT_PAUSE_MAX)).await;
            }
            follower.advance().await
        };
        tokio::select! {
            biased;
            ending = outlet.keep_alive(&cursor) => return Err(ending),
            advanced = advance => advanced?,
        }
        // An advance may end at once, and the other branches must get their look.
        tokio::task::yield_now().await;
    }
}

impl Outlet<'_> {
    async fn send(&mut self, piece: Piece) -> Result<(), Ending> {
        let pieces = self.pieces;
        loop {
            tokio::select! {
                biased;
                room = pieces.reserve() => break room.map_err(|_| Ending::Left)?.send(piece),
                _ = self.beats.tick() => self.miss()?,
            }
        }
        self.missed = 0;
        self.beats.reset();
        Ok(())
    }

    /// Tells the cursor at each beat. It never waits for the client, since a read may be under way.
    async fn keep_alive(&mut self, cursor: &Cursor) -> Ending {
        loop {
            self.beats.tick().await;
            if self.pieces.try_send(Piece::of(Message::of(&News::Progress, cursor))).is_ok() {
                self.missed = 0;
            } else if let Err(ending) = self.miss() {
                return ending;
            }
        }
    }

    fn miss(&mut self) -> Result<(), Ending> {
        self.missed += 1;
        if self.missed < BEATS { Ok(()) } else { Err(Ending::Stalled(self.timeout)) }
    }
}

impl Warrant {
    async fn lapse(&self) -> Ending {
        let mut catalog = self.metadata.watch();
        let revoked = async {
            while self.pass.allows(Operation::Read, Resource::Topic(&self.topic)) {
                if catalog.changed().await.is_err() {
                    return Ending::Stopping;
                }
            }
            Ending::Denied
        };
        let left = self.expires_ms.map(|at| Duration::from_millis((at - now_ms()).max(0) as u64));
        tokio::select! {
            ending = revoked => ending,
            () = sleep(left.unwrap_or_default()), if left.is_some() => Ending::Expired,
        }
    }
}
