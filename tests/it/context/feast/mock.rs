//! A feature server on loopback. The feature `view:twice` of a number `id` is its double, and a text names a misdeed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

/// Long enough for records to queue behind a request.
const LATENCY: Duration = Duration::from_millis(40);

#[derive(Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Well,
    /// It closes each connection without a word.
    Curt,
    /// It answers everything with this status.
    Stuck(u16),
    /// It fails on every entity but 0, as when part of its store is down.
    Lame,
}

#[derive(Default)]
pub struct Books {
    pub mood: Mood,
    /// The entities of each request.
    pub asked: Vec<Vec<Value>>,
}

pub struct Mock {
    pub address: SocketAddr,
    pub books: Arc<Mutex<Books>>,
}

impl Mock {
    pub fn start() -> Mock {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mock = Mock { address: listener.local_addr().unwrap(), books: Arc::default() };
        let books = mock.books.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let books = books.clone();
                thread::spawn(move || serve(&stream, &books));
            }
        });
        mock
    }
}

fn serve(mut stream: &TcpStream, books: &Mutex<Books>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let ids: Vec<Value> = serde_json::from_value(serde_json::from_slice::<Value>(&body)?["entities"]["id"].take())?;
    books.lock().asked.push(ids.clone());
    thread::sleep(LATENCY);

    let (mood, has) = (books.lock().mood, |misdeed: &str| ids.contains(&json!(misdeed)));
    let (status, answer) = match mood {
        Mood::Curt => return Ok(()),
        Mood::Stuck(status) => (status, json!("the store is down")),
        Mood::Lame if ids != [0] => (500, json!(format!("no shard for {ids:?}"))),
        _ if has("hang") => return reader.read_to_end(&mut body).map(drop),
        _ if has("bad") => (500, json!("invalid literal for int()")),
        _ if has("garbled") => (200, json!({"results": 1})),
        _ => {
            let value = |id: &Value| id.as_i64().map_or_else(|| json!("x".repeat(5 << 20)), |id| json!(2 * id));
            let values = Vec::from_iter(ids.iter().map(value));
            let column = json!({"values": values, "statuses": vec!["PRESENT"; ids.len()]});
            (200, json!({"metadata": {"feature_names": ["view__twice"]}, "results": [column]}))
        }
    };
    stream.write_all(format!("HTTP/1.1 {status} -\r\nconnection: close\r\n\r\n{answer}").as_bytes())
}
