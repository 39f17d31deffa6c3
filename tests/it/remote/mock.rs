//! An OpenAI-compatible server on loopback. It shouts back what it is asked, unless the text names a misdeed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::net::TcpSocket;

const PROBE: &str = "Hello";
const DICTATION: &str = "say: ";
const POLL_PERIOD: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mood {
    #[default]
    Well,
    /// It does not listen.
    Gone,
    /// It answers everything with this status.
    Stuck(u16),
    /// It answers only probes, and the rest with this status.
    Hollow(u16),
    /// It completes, and answers every chat with this status.
    Chatless(u16),
}

#[derive(Clone)]
pub struct Asked {
    pub path: String,
    pub authorization: String,
    pub body: Value,
    pub text: String,
    pub time: Instant,
}

#[derive(Default)]
pub struct Books {
    pub asked: Vec<Asked>,
    /// Texts that begin with `hold` are answered only once this is set.
    pub releases: bool,
    /// How many answers the client has hung up on.
    pub hangups: usize,
    mood: Mood,
    /// It answers nothing until so many more probes have failed.
    crashed: usize,
    listener: Option<TcpListener>,
}

pub struct Mock {
    address: SocketAddr,
    books: Arc<Mutex<Books>>,
    /// Keeps the port ours while nothing listens.
    _reservation: TcpSocket,
}

impl Mock {
    pub fn start() -> Mock {
        let reservation = TcpSocket::new_v4().unwrap();
        reservation.set_reuseaddr(true).unwrap();
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        let mock =
            Mock { address: reservation.local_addr().unwrap(), books: Arc::default(), _reservation: reservation };
        mock.set(Mood::Well);
        let books = Arc::downgrade(&mock.books);
        thread::spawn(move || {
            while let Some(books) = books.upgrade() {
                let accepted = books.lock().listener.as_ref().and_then(|listener| listener.accept().ok());
                match accepted {
                    Some((stream, _)) => drop(thread::spawn(move || serve(stream, &books))),
                    None => thread::sleep(POLL_PERIOD),
                }
            }
        });
        mock
    }

    pub fn url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock()
    }

    pub fn asked(&self, text: &str) -> Vec<Asked> {
        self.books().asked.iter().filter(|asked| asked.text == text).cloned().collect()
    }

    pub fn set(&self, mood: Mood) {
        let mut books = self.books();
        books.mood = mood;
        if mood == Mood::Gone {
            books.listener = None;
        } else if books.listener.is_none() {
            let listener = books.listener.insert(bind(self.address));
            listener.set_nonblocking(true).unwrap();
        }
    }
}

/// A text that has the server stream these choices, one in each event.
pub fn dictation(choices: &[Value]) -> String {
    format!("{DICTATION}{}", json!(choices))
}

/// A process that another test is starting holds a copy of the last listener for a moment.
fn bind(address: SocketAddr) -> TcpListener {
    crate::support::eventually(crate::support::PATIENCE, "the port to be free", || TcpListener::bind(address).ok())
}

fn read_request(stream: &TcpStream) -> io::Result<Asked> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned();
    let mut body = vec![0; header("content-length: ").parse().map_err(io::Error::other)?];
    reader.read_exact(&mut body)?;
    let body: Value = serde_json::from_slice(&body)?;
    let last = body["messages"].as_array().and_then(|messages| messages.last()?["content"].as_str());
    let text = last.or(body["prompt"].as_str()).or(body["input"].as_str()).unwrap().to_owned();
    let path = header("POST ").replace(" HTTP/1.1", "");
    Ok(Asked { path, authorization: header("authorization: "), body, text, time: Instant::now() })
}

fn serve(mut stream: TcpStream, books: &Mutex<Books>) -> io::Result<()> {
    let asked = read_request(&stream)?;
    let (mood, earlier) = {
        let mut books = books.lock();
        let earlier = books.asked.iter().filter(|other| other.text == asked.text).count();
        books.asked.push(asked.clone());
        let mood = if books.crashed > 0 { Mood::Stuck(502) } else { books.mood };
        match asked.text.as_str() {
            "lethal" => books.crashed = 2,
            PROBE => books.crashed = books.crashed.saturating_sub(1),
            _ => {}
        }
        (mood, earlier)
    };
    let mut send = |status: u16, header: &str, body: &str| {
        write!(stream, "HTTP/1.1 {status} \r\nconnection: close\r\n{header}\r\n\r\n{body}")
    };
    let (whole, events) = ("content-type: application/json", "content-type: text/event-stream; charset=utf-8");
    let error = |message: &str| json!({"error": {"message": message}}).to_string();
    match (mood, asked.text.as_str()) {
        (Mood::Stuck(status), _) => send(status, whole, &error(&format!("stuck, even for {}", asked.authorization))),
        (Mood::Chatless(status), _) if asked.path.contains("/chat/") => send(status, whole, &error("no chat template")),
        (Mood::Hollow(status), text) if text != PROBE => send(status, whole, &error(&format!("no room for {text}"))),
        (_, "fails always") => send(500, whole, &error("out of luck")),
        (_, "fails twice") if earlier < 2 => send(502, "content-type: text/html", "<h1>Bad Gateway</h1>"),
        (_, "too many") if earlier < 4 => send(429, "retry-after: 0.2", ""),
        (_, "never welcome") => send(429, "retry-after: 0.1", &error("Try again later")),
        (_, "overloaded") if earlier < 1 => send(503, "retry-after: 1", ""),
        (_, "too long") => send(400, whole, &error("This model's maximum context length is 8 tokens.")),
        (_, "over quota") => send(429, "retry-after: 1", &error("Request too large for your tier")),
        (_, "refused") => send(422, whole, &error(&format!("not even for {}", asked.authorization))),
        (_, "moved") => send(307, "location: /elsewhere", ""),
        (_, "hangs up" | "lethal") => Ok(()),
        (_, "garbled") => send(200, events, "data: {\"choices\": [\n\n"),
        (_, "cut short") => send(200, events, &event(json!({"choices": [{"delta": {"content": "CUT"}}]}))),
        (_, "breaks off") => send(200, events, &format!("data: {}\n\n", error("the worker died"))),
        (_, "endless") => {
            send(200, events, "data: ").and_then(|()| io::copy(&mut io::repeat(b'x'), &mut stream)).map(drop)
        }
        (_, "unstreamed") => {
            let choice = json!({"message": {"content": "UNSTREAMED"}, "finish_reason": "length"});
            send(200, whole, &json!({"choices": [choice]}).to_string())
        }
        (_, text) if text.starts_with(DICTATION) => {
            let choices: Vec<Value> = serde_json::from_str(&text[DICTATION.len()..])?;
            send(200, events, &String::from_iter(choices.iter().map(|choice| event(json!({"choices": [choice]})))))
        }
        (_, text) if asked.path.ends_with("/embeddings") => {
            let body = json!({"data": [{"embedding": [text.len(), 0.5]}], "usage": {"prompt_tokens": 3}});
            send(200, whole, &body.to_string())
        }
        (_, text) => {
            let finishes = text != "hold, then falter" || earlier > 0;
            let shouted = send(200, events, "").and_then(|()| shout(stream, &asked, books, finishes));
            shouted.inspect_err(|_| books.lock().hangups += 1)
        }
    }
}

/// A word in each event.
fn shout(mut stream: TcpStream, asked: &Asked, books: &Mutex<Books>, finishes: bool) -> io::Result<()> {
    let text = asked.text.to_uppercase();
    for word in text.split_inclusive(' ') {
        let choice =
            if asked.path.contains("/chat/") { json!({"delta": {"content": word}}) } else { json!({"text": word}) };
        stream.write_all(event(json!({"choices": [choice]})).as_bytes())?;
    }
    stream.set_read_timeout(Some(10 * POLL_PERIOD))?;
    while asked.text.starts_with("hold") && !books.lock().releases {
        let is_silent =
            |error: io::Error| matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted);
        if !stream.read(&mut [0]).is_err_and(is_silent) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
    }
    if !finishes {
        return Ok(());
    }
    let end = event(json!({"choices": [{"delta": {}, "finish_reason": "stop"}]}));
    let usage = event(json!({"choices": [], "usage": {"prompt_tokens": 11, "completion_tokens": 7}}));
    write!(stream, "{end}{usage}data: [DONE]\n\n")
}

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}
