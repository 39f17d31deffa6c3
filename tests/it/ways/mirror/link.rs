//! A TCP proxy in front of one node, which a test can cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::support::{PATIENCE, eventually};

pub struct Link {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: String,
    is_whole: bool,
    is_dropped: bool,
    /// While answers are thrown away, how many have been.
    swallowed: Option<usize>,
    sockets: Vec<TcpStream>,
}

impl Link {
    pub fn new() -> Link {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let link = Link { address: listener.local_addr().unwrap(), state: Arc::default() };
        let shared = link.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = shared.lock();
                if state.is_dropped {
                    return;
                }
                let Some(far) = state.is_whole.then(|| TcpStream::connect(&state.target).ok()).flatten() else {
                    continue;
                };
                for (from, to, are_answers) in [(&near, &far, false), (&far, &near, true)] {
                    let (from, to, shared) = (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    thread::spawn(move || carry(from, to, are_answers.then_some(shared)));
                }
                state.sockets.extend([near, far]);
            }
        });
        link
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    pub fn lead_to(&self, target: String) {
        self.state.lock().target = target;
    }

    pub fn mend(&self) {
        self.state.lock().is_whole = true;
    }

    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        (state.is_whole, state.swallowed) = (false, None);
    }

    /// Lets requests arrive, but loses so many answers and then the link.
    pub fn cut_after_losing(&self, answers: usize) {
        self.state.lock().swallowed = Some(0);
        eventually(PATIENCE, "answers to lose", || (self.state.lock().swallowed >= Some(answers)).then_some(()));
        self.cut();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().is_dropped = true;
        drop(TcpStream::connect(self.address));
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, of_answers: Option<Arc<Mutex<State>>>) {
    drop(to.set_nodelay(true));
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let swallow = |state: &Arc<Mutex<State>>| state.lock().swallowed.as_mut().map(|count| *count += 1).is_some();
        if !of_answers.as_ref().is_some_and(swallow) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    drop(to.shutdown(Shutdown::Both));
}
