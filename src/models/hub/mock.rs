//! A small hub on loopback that serves one model, and misbehaves on request.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Mutex, MutexGuard};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::json;
use sha2::{Digest, Sha256};

pub const MODEL: &str = "shop/tiny";
pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const FILES_PER_PAGE: usize = 4;

/// What goes wrong with one request for weights.
pub enum Fault {
    /// Hangs up after this many bytes.
    Cut(usize),
    /// Goes silent after this many bytes.
    Stall(usize),
    IgnoreRange,
    FlipBit,
}

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    pub commit: String,
    /// A status and an `X-Error-Code` for every request.
    pub refusal: Option<(u16, &'static str)>,
    pub faults: VecDeque<Fault>,
    /// A small file that always arrives with a bit flipped.
    pub spoilt: Option<&'static str>,
    pub requests: usize,
    /// The files asked for, and from which byte.
    pub downloads: Vec<(String, usize)>,
    pub authorization: Option<String>,
    stalled: Vec<TcpStream>,
}

pub struct MockHub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn start(files: BTreeMap<String, Vec<u8>>) -> MockHub {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { files, commit: COMMIT.to_owned(), ..State::default() }));
        let served = Arc::clone(&state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A client may hang up early, which is its own business.
                let _ = served.lock().serve(stream);
            }
        });
        MockHub { endpoint, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

pub fn sha256(content: &[u8]) -> String {
    format!("{:x}", Sha256::digest(content))
}

fn git_id(content: &[u8]) -> String {
    let blob = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &blob).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl State {
    fn serve(&mut self, stream: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |prefix| head.iter().find_map(|line| line.strip_prefix(prefix));
        let target = header("GET /").unwrap().strip_suffix(" HTTP/1.1").unwrap();
        self.authorization = header("authorization: ").map(str::to_owned);
        self.requests += 1;

        let api = format!("api/models/{MODEL}");
        if let Some((status, code)) = self.refusal {
            respond(&stream, status, &format!("x-error-code: {code}\r\n"), b"")
        } else if let Some(revision) = target.strip_prefix(&format!("{api}/revision/")) {
            match revision {
                "main" | "refs%2Fpr%2F1" => respond(&stream, 200, "", json!({"sha": self.commit}).to_string().as_ref()),
                _ => respond(&stream, 404, "x-error-code: RevisionNotFound\r\n", b""),
            }
        } else if let Some(query) = target.strip_prefix(&format!("{api}/tree/{COMMIT}?")) {
            self.list(&stream, query.split_once("cursor=").map_or(0, |(_, cursor)| cursor.parse().unwrap()))
        } else if let Some(path) = target.strip_prefix(&format!("{MODEL}/resolve/{COMMIT}/")) {
            respond(&stream, 307, &format!("location: /store/{path}\r\n"), b"")
        } else if let Some(path) = target.strip_prefix("store/") {
            let from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
            self.download(stream, path, from)
        } else {
            respond(&stream, 401, "", b"")
        }
    }

    fn list(&self, stream: &TcpStream, cursor: usize) -> io::Result<()> {
        let item = |(path, content): (&String, &Vec<u8>)| {
            let large = path.ends_with(".safetensors").then(|| json!({"oid": sha256(content), "size": content.len()}));
            json!({"type": "file", "path": path, "oid": git_id(content), "size": content.len(), "lfs": large})
        };
        let page: Vec<_> = self.files.iter().skip(cursor).take(FILES_PER_PAGE).map(item).collect();
        let next = cursor + FILES_PER_PAGE;
        let link = format!("link: </tree?recursive=true&cursor={next}>; rel=\"next\"\r\n");
        respond(stream, 200, if next < self.files.len() { &link } else { "" }, json!(page).to_string().as_bytes())
    }

    fn download(&mut self, mut stream: TcpStream, path: &str, from: usize) -> io::Result<()> {
        self.downloads.push((path.to_owned(), from));
        let fault = self.faults.pop_front_if(|_| path.ends_with(".safetensors"));
        let from = if matches!(fault, Some(Fault::IgnoreRange)) { 0 } else { from };
        let mut body = self.files[path][from..].to_vec();
        if self.spoilt == Some(path) {
            body[0] ^= 1;
        }
        write_head(&stream, if from > 0 { 206 } else { 200 }, "", body.len())?;
        match fault {
            Some(Fault::Cut(bytes)) => body.truncate(bytes),
            Some(Fault::Stall(bytes)) => {
                body.truncate(bytes);
                self.stalled.push(stream.try_clone()?);
            }
            Some(Fault::FlipBit) => body[0] ^= 1,
            Some(Fault::IgnoreRange) | None => {}
        }
        stream.write_all(&body)
    }
}

fn respond(mut stream: &TcpStream, status: u16, headers: &str, body: &[u8]) -> io::Result<()> {
    write_head(stream, status, headers, body.len())?;
    stream.write_all(body)
}

fn write_head(mut stream: &TcpStream, status: u16, headers: &str, length: usize) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status} Mock\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n");
    stream.write_all(head.as_bytes())
}
