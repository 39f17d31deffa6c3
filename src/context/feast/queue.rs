//! Makes requests of rows. A row goes at once if a thread is free, and those that come meanwhile share the next request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::server::{Fault, Server};
use super::wire::Entities;
use crate::record::Decoded;

pub const ROWS_MAX: usize = 128;
const REQUESTS_AT_ONCE: usize = 4;

/// A fault comes with how many rows shared it.
type Reply = Result<Option<Decoded>, (Fault, usize)>;

#[derive(Clone)]
pub struct Queue {
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    rows: VecDeque<Row>,
    threads: usize,
}

struct Row {
    entities: Entities,
    rows_max: usize,
    reply: oneshot::Sender<Reply>,
}

impl Queue {
    pub fn new(server: &Arc<Server>) -> Queue {
        Queue { server: server.clone(), state: Arc::default() }
    }

    /// The row shares a request only with others of the same `rows_max`, so a suspect spoils no new rows' request.
    pub async fn ask(&self, entities: Entities, rows_max: usize) -> Reply {
        let (reply, replied) = oneshot::channel();
        let needs_thread = self.state.lock().join(Row { entities, rows_max, reply });
        if needs_thread {
            let queue = self.clone();
            if let Err(error) = thread::Builder::new().name("fatwood-feast".to_owned()).spawn(move || queue.work()) {
                self.state.lock().threads -= 1;
                return Err((Fault::Busy(format!("cannot start a thread for the request: {error}")), 1));
            }
        }
        replied.await.expect("every row that is waited for is answered")
    }

    fn work(&self) {
        let next = || self.state.lock().take();
        while let Some(rows) = next() {
            let count = rows.len();
            match self.server.exchange(&Vec::from_iter(rows.iter().map(|row| &row.entities))) {
                Ok(features) => rows.into_iter().zip(features).for_each(|(row, found)| _ = row.reply.send(Ok(found))),
                Err(fault) => rows.into_iter().for_each(|row| _ = row.reply.send(Err((fault.clone(), count)))),
            }
        }
    }
}

impl State {
    /// Whether a thread is to be started for it.
    fn join(&mut self, row: Row) -> bool {
        self.rows.push_back(row);
        let has_room = self.threads < REQUESTS_AT_ONCE;
        self.threads += usize::from(has_room);
        has_room
    }

    /// The oldest row and its company. With `None`, the thread that asked must end.
    fn take(&mut self) -> Option<Vec<Row>> {
        self.rows.retain(|row| !row.reply.is_closed());
        let Some(rows_max) = self.rows.front().map(|oldest| oldest.rows_max) else {
            self.threads -= 1;
            return None;
        };
        let mut taken = Vec::new();
        for row in std::mem::take(&mut self.rows) {
            if row.rows_max == rows_max && taken.len() < rows_max { taken.push(row) } else { self.rows.push_back(row) }
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_go_oldest_first_with_their_own_kind_and_not_once_abandoned() {
        let (mut state, mut waiting, mut threads) = (State::default(), Vec::new(), 0);
        for (number, rows_max) in [2, 128, 2, 2, 128, 1, 128, 1].into_iter().enumerate() {
            let (reply, replied) = oneshot::channel();
            let entities = Entities::from([serde_json::value::to_raw_value(&number).unwrap()]);
            threads += usize::from(state.join(Row { entities, rows_max, reply }));
            waiting.push(replied);
        }
        drop(waiting.remove(4));
        let numbers = |rows: Vec<Row>| String::from_iter(rows.iter().map(|row| row.entities[0].get()));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| state.take()).map(numbers)), ["02", "16", "3", "5", "7"]);
        assert_eq!((threads, state.threads), (REQUESTS_AT_ONCE, REQUESTS_AT_ONCE - 1));
    }
}
