//! Carries a feed over a WebSocket, a message to a text frame.

use axum::extract::ws::{CloseFrame, Message as Frame, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use bytes::Bytes;
use futures::SinkExt;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use super::ending::Ending;
use super::feed::{Feed, Piece};
use super::seats::{BEATS, Seat};

/// A client has nothing to send but control frames, which are far smaller.
const INCOMING_BYTES_MAX: usize = 1 << 10;

/// A socket's buffer stays as large as its longest message. This is for all of them, beyond the first MiB of each.
static BUFFERS_MIB: Semaphore = Semaphore::const_new(256);

pub fn respond(upgrade: WebSocketUpgrade, feed: Feed, seat: Seat) -> Response {
    let upgrade = upgrade.read_buffer_size(INCOMING_BYTES_MAX);
    let upgrade = upgrade.max_frame_size(INCOMING_BYTES_MAX).max_message_size(INCOMING_BYTES_MAX);
    upgrade.on_upgrade(|mut socket| async move {
        let (sender, pieces) = mpsc::channel(1);
        let mut buffer = Vec::new();
        let ending = tokio::select! {
            ending = feed.run(&seat, &sender) => ending,
            Err(ending) = relay(&mut socket, pieces, &seat, &mut buffer) => ending,
        };
        seat.part(&ending, close(&mut socket, &ending)).await;
    })
}

/// It reads nothing while a write waits, so a client's pings cannot pile up answers. The feed notices such a wait.
async fn relay(
    socket: &mut WebSocket,
    mut pieces: mpsc::Receiver<Piece>,
    seat: &Seat,
    buffer: &mut Vec<SemaphorePermit<'static>>,
) -> Result<(), Ending> {
    let (mut beats, mut unanswered) = (seat.beats(), 0);
    loop {
        let mut berth = None;
        tokio::select! {
            frame = socket.recv() => match frame {
                None | Some(Ok(Frame::Close(_))) => return Err(Ending::Left),
                Some(Ok(Frame::Ping(_) | Frame::Pong(_))) => unanswered = 0,
                Some(Ok(Frame::Text(_) | Frame::Binary(_))) => return Err(Ending::Unasked),
                Some(Err(_)) if seat.link.traffic.has_ended() => return Err(Ending::Left),
                Some(Err(_)) => return Err(Ending::Broken),
            },
            Some(piece) = pieces.recv() => {
                // A ping may be far behind these. If nobody takes them, the feed or TCP will notice.
                if piece.messages.iter().any(|message| message.kind == "record") {
                    unanswered = 0;
                }
                let excess_mib = piece.size_bytes() >> 20;
                berth = piece.berth;
                for message in piece.messages {
                    socket.feed(Frame::text(message.json)).await.map_err(|_| Ending::Left)?;
                }
                if !claim(buffer, excess_mib) {
                    let advice = "the node's sockets hold too many large records; come back with the last cursor";
                    return Err(Ending::Busy(advice.to_owned()));
                }
            }
            _ = beats.tick() => {
                unanswered += 1;
                if unanswered > BEATS {
                    return Err(Ending::Silent(seat.timeout()));
                }
                socket.feed(Frame::Ping(Bytes::new())).await.map_err(|_| Ending::Left)?;
            }
        }
        socket.flush().await.map_err(|_| Ending::Left)?;
        drop(berth);
    }
}

/// A socket that cannot have the room is closed after its record, which frees the buffer, and so still gets on.
fn claim(buffer: &mut Vec<SemaphorePermit<'static>>, size_mib: usize) -> bool {
    (buffer.len()..size_mib).all(|_| BUFFERS_MIB.try_acquire().map(|permit| buffer.push(permit)).is_ok())
}

/// Waits for the client's own close, since a socket that is dropped with unread bytes may lose what it has sent.
async fn close(socket: &mut WebSocket, ending: &Ending) {
    let last = CloseFrame { code: ending.close_code(), reason: ending.reason().into() };
    for frame in [Frame::text(ending.message().json), Frame::Close(Some(last))] {
        // It fails if the client has closed first, which the reads below then answer.
        let _ = socket.send(frame).await;
    }
    while let Some(Ok(_)) = socket.recv().await {}
}
