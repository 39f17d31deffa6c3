//! A follower on a bare socket, which reads only when its test does.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::Value;

use crate::api::text;
use crate::support::{Node, PATIENCE};

pub const TEXT: u8 = 1;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;
pub const WAYS: [Way; 2] = [Way::Events, Way::Socket];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Events,
    Socket,
}

pub struct Stream {
    way: Way,
    socket: BufReader<TcpStream>,
    /// The last one that it was told.
    pub cursor: String,
    pub close_code: Option<u16>,
}

impl Stream {
    /// `target` is a topic and a query, as in `t?from=earliest`. It returns once it has been told `ready`.
    #[track_caller]
    pub fn open(way: Way, node: &Node, target: &str) -> Stream {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match Stream::try_open(way, node, target, "") {
                Err(503) if Instant::now() < deadline => {}
                opened => {
                    let mut stream = opened.unwrap_or_else(|status| panic!("{target} gave {status}"));
                    assert_eq!(stream.next().unwrap()["type"], "ready");
                    return stream;
                }
            }
        }
    }

    /// Each of the `headers` ends its line. Events are asked for in HTTP/1.0, so that they come without chunks.
    pub fn try_open(way: Way, node: &Node, target: &str, headers: &str) -> Result<Stream, u16> {
        let mut socket = TcpStream::connect(node.url().replace("http://", "")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let (topic, query) = target.split_once('?').unwrap_or((target, ""));
        let rest = match way {
            Way::Events => "1.0\r\n",
            Way::Socket => {
                "1.1\r\nconnection: upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13\r\n\
                 sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n"
            }
        };
        socket
            .write_all(format!("GET /api/topics/{topic}/follow?{query} HTTP/{rest}{headers}\r\n").as_bytes())
            .unwrap();
        let mut stream = Stream { way, socket: BufReader::new(socket), cursor: String::new(), close_code: None };
        match stream.paragraph().expect("the node gave no answer")[0][9..12].parse().unwrap() {
            101 | 200 => Ok(stream),
            status => Err(status),
        }
    }

    /// `None` once the node has closed the stream.
    pub fn next(&mut self) -> Option<Value> {
        let message = if self.way == Way::Events { self.next_event() } else { self.next_text() }?;
        if message["type"] != "end" {
            self.cursor = text(&message["cursor"]).to_owned();
        }
        Some(message)
    }

    /// The next message of this type. No record, gap or end may come before it.
    #[track_caller]
    pub fn expect(&mut self, kind: &str) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let message = self.next().unwrap_or_else(|| panic!("the stream closed before any {kind}"));
            if message["type"] == kind {
                return message;
            }
            assert!(!["record", "gap", "end"].contains(&text(&message["type"])), "{message} before any {kind}");
            assert!(Instant::now() < deadline, "waited in vain for any {kind}");
        }
    }

    #[track_caller]
    pub fn values(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| text(&self.expect("record")["value"]["text"]).to_owned()).collect()
    }

    /// Checks that the stream ends next, with this reason, and for a socket with this code.
    #[track_caller]
    pub fn ends(mut self, reason: &str, close_code: u16) {
        assert_eq!(self.expect("end")["reason"], reason);
        assert_eq!(self.next(), None);
        assert_eq!(self.close_code, (self.way == Way::Socket).then_some(close_code));
    }

    /// Its mask is all zeros.
    pub fn send(&mut self, opcode: u8, payload: &[u8]) {
        let length = match payload.len() {
            short @ ..126 => vec![0x80 | short as u8],
            long => [&[0x80 | 126][..], &(long as u16).to_be_bytes()].concat(),
        };
        self.write(&[&[0x80 | opcode][..], &length, &[0; 4], payload].concat());
    }

    pub fn write(&mut self, bytes: &[u8]) {
        // The node may have closed already, and the next read then says so.
        let _ = self.socket.get_mut().write_all(bytes);
    }

    /// Its opcode and payload. It answers nothing.
    pub fn frame(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            self.socket.read_exact(&mut bytes).ok().map(|()| bytes)
        };
        let head = take(2)?;
        let length = match head[1] {
            126 => take(2)?,
            127 => take(8)?,
            short => vec![short],
        };
        Some((head[0] & 0xf, take(length.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))?))
    }

    fn next_text(&mut self) -> Option<Value> {
        loop {
            match self.frame()? {
                (TEXT, json) => return Some(serde_json::from_slice(&json).unwrap()),
                (PING, payload) => self.send(PONG, &payload),
                (CLOSE, payload) => {
                    self.close_code = payload.first_chunk().copied().map(u16::from_be_bytes);
                    self.send(CLOSE, &payload);
                    return None;
                }
                other => panic!("{other:?}"),
            }
        }
    }

    fn next_event(&mut self) -> Option<Value> {
        loop {
            let lines = self.paragraph()?;
            let field = |name| lines.iter().find_map(|line| line.strip_prefix(name));
            let Some(data) = field("data: ") else { continue };
            let message = serde_json::from_str::<Value>(data).unwrap();
            assert_eq!(field("id: "), message["cursor"].as_str());
            assert_eq!(field("event: ").unwrap_or("record"), message["type"]);
            return Some(message);
        }
    }

    /// The lines up to an empty one.
    fn paragraph(&mut self) -> Option<Vec<String>> {
        let mut lines = Vec::new();
        loop {
            match self.socket.by_ref().lines().next()?.ok()? {
                line if line.is_empty() => return Some(lines),
                line => lines.push(line),
            }
        }
    }
}
