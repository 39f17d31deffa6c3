//! The parts of a remote model that need no server.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use fatwood_engine::{FinishReason, Input, Output, Piece, Request, SamplingOptions, Task};
use futures::FutureExt;
use parking_lot::Mutex;
use ureq::http::{HeaderMap, StatusCode};

use super::Call;
use super::complaint::of_status;
use super::reply::Reply;
use super::slots::Slots;
use super::throttle::{Throttle, pause_in};
use crate::models::answer::{Answer, Fault};

/// Gives a byte at a time, so that every character is split.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

fn call() -> Call {
    let request =
        Request { input: Input::Completion("a".into()), sampling: SamplingOptions::default(), truncate: false };
    Call::new("big", Task::Generate, &request).unwrap()
}

fn stream(body: impl Read) -> (Result<Answer, Fault>, Vec<String>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (ear, call) = (heard.clone(), call());
    let mut reply = Reply::begin(&call, Some(Arc::new(move |piece: Piece| ear.lock().push(piece.text.to_owned()))));
    let answer = reply.read_stream(body).and_then(|()| reply.finish());
    (answer, heard.lock().clone())
}

#[test]
fn a_stream_is_heard_piece_by_piece_however_it_is_framed() {
    let body = concat!(
        ": keep-alive\r\n\r\n",
        "data: {\"choices\": [{\"delta\": {\"role\": \"assistant\", \"content\": null}}]}\r\n\r\n",
        "event: message\ndata:{\"choices\": [{\"delta\": {\"content\": \"안녕\"}, \"finish_reason\": null}]}\n\n",
        "data: {\"choices\":\ndata: [{\"text\": \" 👩‍🔧\", \"finish_reason\": \"length\"}], \"usage\": null}\n\n",
        "data: {\"choices\": [], \"usage\": {\"prompt_tokens\": 7, \"completion_tokens\": 5}}\n\n",
        "data: [DONE]",
    );
    let (answer, heard) = stream(Trickle(body.as_bytes()));
    let Answer { response, completion_tokens, .. } = answer.unwrap();
    assert_eq!(heard, ["안녕", " 👩‍🔧"]);
    let text = Output::text(heard.concat(), FinishReason::Length);
    assert_eq!((response.output, response.prompt_tokens, completion_tokens), (text, 7, 5));

    let finished = body.find("null}\n\ndata: {\"choices\": [], ").unwrap() + "null}".len();
    for cut in 0..finished {
        assert!(matches!(stream(&body.as_bytes()[..cut]).0, Err(Fault::Failed(_))), "cut at {cut}");
    }
}

#[test]
fn an_endless_answer_is_given_up() {
    let fault = Fault::Failed("the server's answer is larger than 8.0 MiB".to_owned());
    assert_eq!(stream(io::repeat(b'x')).0.unwrap_err(), fault);
    assert_eq!(Reply::begin(&call(), None).read_whole(io::repeat(b' ')), Err(fault));
}

#[test]
fn errors_are_told_apart_by_status_and_words() {
    let judge = |status, body: &str| of_status(StatusCode::from_u16(status).unwrap(), body.as_bytes());
    for (status, body) in [
        (400, r#"{"object": "error", "message": "This model's maximum context length is 2048 tokens."}"#),
        (400, r#"{"error": {"message": "Too much.", "code": "context_length_exceeded"}}"#),
        (400, r#"{"error": {"message": "request (900 tokens) exceeds the available context size (512 tokens)"}}"#),
        (413, "<html>"),
    ] {
        assert!(matches!(judge(status, body), Fault::TooLong(_)), "{body}");
    }
    let refused = Fault::Refused("the server answered 422 Unprocessable Entity: no".to_owned());
    for body in ["no\n", r#"{"error": "no"}"#, r#"{"error": {"message": "no"}}"#, r#"{"detail": "no"}"#] {
        assert_eq!(judge(422, body), refused);
    }
    assert_eq!(judge(502, ""), Fault::Failed("the server answered 502 Bad Gateway".to_owned()));
    assert!([301, 401, 403, 404, 500, 503].iter().all(|&status| matches!(judge(status, ""), Fault::Failed(_))));
}

#[test]
fn a_pause_is_read_from_seconds_or_a_date_and_bounded() {
    let read = |text: &str| {
        let headers = HeaderMap::from_iter([("retry-after".parse().unwrap(), text.parse().unwrap())]);
        pause_in(&headers, UNIX_EPOCH + Duration::from_secs(86_400)).map(|pause| pause.as_millis())
    };
    let texts = ["2", "0.5", "Fri, 02 Jan 1970 00:01:00 GMT", "Thu, 01 Jan 1970 00:00:00 GMT", "-1", "NaN", "soon"];
    assert_eq!(texts.map(read), [Some(2000), Some(500), Some(60_000), Some(0), None, None, None]);

    let (mut throttle, start) = (Throttle::default(), Instant::now());
    let at = |seconds| start + Duration::from_secs(seconds);
    for second in 0..12 {
        throttle.handle_pause(Duration::from_secs(1), at(second));
        assert_eq!(throttle.is_lasting(at(second)), second >= 10);
    }
    throttle.handle_answer(at(12));
    assert_eq!((throttle.pause(at(12)), throttle.is_lasting(at(12))), (None, false));
    throttle.handle_pause(Duration::MAX, at(20));
    throttle.handle_pause(Duration::ZERO, at(20));
    throttle.handle_answer(at(20));
    assert_eq!(throttle.pause(at(20)), Some(Duration::from_secs(600)));
}

#[test]
fn slots_go_by_priority_and_now_and_then_by_age() {
    let slots = Slots::new(1);
    let mut held = slots.take(0).now_or_never();
    let priorities = [-1, 0, 9, 5, 5, 5, 5, 5, 5, 5, 5];
    let mut waiting = Vec::from_iter((0..).zip(priorities.map(|priority| Box::pin(slots.take(priority)))));
    waiting.iter_mut().for_each(|(_, waiter)| assert!(waiter.now_or_never().is_none()));
    drop(waiting.remove(3));
    assert_eq!(slots.counts(), (0, 10));

    let mut order = Vec::new();
    while held.take().is_some() {
        waiting.retain_mut(|(index, waiter)| {
            let Some(slot) = waiter.now_or_never() else { return true };
            assert!(held.replace(slot).is_none());
            order.push(*index);
            false
        });
    }
    assert_eq!((order, slots.counts()), (vec![2, 4, 5, 6, 7, 8, 9, 0, 10, 1], (1, 0)));
}
