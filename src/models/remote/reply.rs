//! Reads what a server answers, and believes no more of it than fits.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Instant;

use bytesize::ByteSize;
use fatwood_engine::{FinishReason, Output, Response};
use serde::Deserialize;

use super::complaint::{self, Complaint};
use crate::models::answer::{Answer, Fault, Listener};

/// For a body that is not streamed, one event of a stream, and the text that a stream adds up to.
pub const PIECE_BYTES_MAX: usize = 8 << 20;
/// Each token comes wrapped in some hundreds of bytes.
const STREAM_BYTES_MAX: usize = 128 << 20;
/// A server that claims more must not overflow a counter.
type TokenCount = u32;

/// A whole body, or one event of a stream.
#[derive(Deserialize)]
struct Piece {
    choices: Option<Vec<Choice>>,
    data: Option<Vec<Datum>>,
    usage: Option<Usage>,
    error: Option<Complaint>,
}

#[derive(Deserialize)]
struct Choice {
    text: Option<String>,
    delta: Option<Content>,
    message: Option<Content>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Content {
    content: Option<String>,
}

#[derive(Deserialize)]
struct Datum {
    embedding: Vec<f32>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Usage {
    prompt_tokens: Option<TokenCount>,
    completion_tokens: Option<TokenCount>,
}

/// An answer in the making.
pub struct Reply {
    listener: Option<Listener>,
    started: Instant,
    first_token: Option<Instant>,
    text: String,
    /// Those that held some text.
    pieces: usize,
    finish_reason: Option<FinishReason>,
    embedding: Option<Vec<f32>>,
    usage: Usage,
}

impl Reply {
    pub fn begin(listener: Option<Listener>) -> Reply {
        let (started, text, usage) = (Instant::now(), String::new(), Usage::default());
        Reply { listener, started, first_token: None, text, pieces: 0, finish_reason: None, embedding: None, usage }
    }

    pub fn read_whole(&mut self, body: impl Read) -> Result<(), Fault> {
        let mut json = Vec::new();
        body.take(PIECE_BYTES_MAX as u64 + 1).read_to_end(&mut json).map_err(broken)?;
        check_size(json.len(), PIECE_BYTES_MAX)?;
        self.add(&json)
    }

    /// Server-sent events. The body is read to its end, so that the connection can be used again.
    pub fn read_stream(&mut self, body: impl Read) -> Result<(), Fault> {
        let (mut body, mut line, mut event, mut bytes) = (BufReader::new(body), Vec::new(), Vec::new(), 0);
        loop {
            line.clear();
            let read = body.by_ref().take(PIECE_BYTES_MAX as u64 + 1).read_until(b'\n', &mut line).map_err(broken)?;
            bytes += read;
            check_size(bytes, STREAM_BYTES_MAX)?;
            check_size(event.len() + read, PIECE_BYTES_MAX)?;
            if let Some(data) = line.strip_prefix(b"data:") {
                event.extend_from_slice(data);
            } else if line.trim_ascii().is_empty() {
                match event.trim_ascii() {
                    b"" => {}
                    b"[DONE]" => {
                        drop(io::copy(&mut body.take(PIECE_BYTES_MAX as u64), &mut io::sink()));
                        return Ok(());
                    }
                    json => self.add(json)?,
                }
                event.clear();
            }
            if read == 0 {
                return Ok(());
            }
        }
    }

    pub fn finish(self, generates: bool) -> Result<Answer, Fault> {
        let lacks = |what| Fault::Failed(format!("the server's answer ended without {what}"));
        let output = if generates {
            // Only this tells a whole answer from one that was cut short.
            let finish_reason = self.finish_reason.ok_or_else(|| lacks("a finish_reason"))?;
            Output::Text { text: self.text, tokens: Vec::new(), finish_reason }
        } else {
            let is_sound = |numbers: &Vec<f32>| !numbers.is_empty() && numbers.iter().all(|number| number.is_finite());
            Output::Embedding(self.embedding.filter(is_sound).ok_or_else(|| lacks("an embedding"))?)
        };
        let response = Response {
            output,
            prompt_tokens: self.usage.prompt_tokens.unwrap_or(0) as usize,
            started: self.started,
            first_token: self.first_token.unwrap_or_else(Instant::now),
            log_probability: None,
        };
        Ok(Answer { response, completion_tokens: self.usage.completion_tokens.map_or(self.pieces, |it| it as usize) })
    }

    fn add(&mut self, json: &[u8]) -> Result<(), Fault> {
        let garbled = |error| Fault::Failed(format!("the server's answer is not in OpenAI's format: {error}"));
        let Piece { choices, data, usage, error } = serde_json::from_slice(json).map_err(garbled)?;
        if let Some(complaint) = error {
            return Err(complaint::in_answer(complaint));
        }
        self.usage = usage.unwrap_or(self.usage);
        if let Some(datum) = data.into_iter().flatten().next() {
            self.embedding = Some(datum.embedding);
        }
        let Some(Choice { text, delta, message, finish_reason }) = choices.into_iter().flatten().next() else {
            return Ok(());
        };
        if let Some(text) = delta.or(message).and_then(|it| it.content).or(text).filter(|text| !text.is_empty()) {
            check_size(self.text.len() + text.len(), PIECE_BYTES_MAX)?;
            self.first_token.get_or_insert_with(Instant::now);
            self.listener.iter().for_each(|listener| listener(&text));
            self.text.push_str(&text);
            self.pieces += 1;
        }
        self.finish_reason = match finish_reason.as_deref() {
            None | Some("") => self.finish_reason,
            Some("stop" | "eos" | "eos_token" | "stop_sequence") => Some(FinishReason::Stop),
            Some("length") => Some(FinishReason::Length),
            Some("content_filter") => {
                return Err(Fault::Refused("the server's content filter ended the answer".into()));
            }
            Some(other) => return Err(Fault::Failed(format!("the server ended the answer with {other:?}"))),
        };
        Ok(())
    }
}

fn check_size(bytes: usize, limit: usize) -> Result<(), Fault> {
    let excess = || Fault::Failed(format!("the server's answer is larger than {}", ByteSize(limit as u64)));
    (bytes <= limit).then_some(()).ok_or_else(excess)
}

fn broken(error: io::Error) -> Fault {
    complaint::of_transport(error.into())
}
