//! Reads what a server answers, and believes no more of it than fits.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Instant;

use bytesize::ByteSize;
use fatwood_engine::{Output, Response};
use serde::Deserialize;

use super::call::Call;
use super::choice::{Choice, Fragment};
use super::complaint::{self, Complaint};
use crate::models::answer::{Answer, Fault, Listener};

/// For a body that is not streamed, one event of a stream, and the texts and calls that a stream adds up to.
pub const PIECE_BYTES_MAX: usize = 8 << 20;
/// Each token comes wrapped in some hundreds of bytes.
const STREAM_BYTES_MAX: usize = 128 << 20;
/// A server that claims more must not overflow a counter.
type TokenCount = u32;

/// A whole body, or one event of a stream.
#[derive(Deserialize)]
struct Piece {
    choices: Option<Vec<Fragment>>,
    data: Option<Vec<Datum>>,
    usage: Option<Usage>,
    error: Option<Complaint>,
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
pub struct Reply<'a> {
    call: &'a Call,
    listener: Option<Listener>,
    started: Instant,
    first_token: Option<Instant>,
    /// As many as were asked for, each once the server has begun it.
    choices: Vec<Option<Choice>>,
    /// Those that added to a choice, and by how much.
    pieces: usize,
    bytes: usize,
    embedding: Option<Vec<f32>>,
    usage: Usage,
}

impl<'a> Reply<'a> {
    pub fn begin(call: &'a Call, listener: Option<Listener>) -> Reply<'a> {
        let choices = (0..call.sampling.as_ref().map_or(0, |sampling| sampling.n)).map(|_| None).collect();
        let (started, usage) = (Instant::now(), Usage::default());
        Reply { call, listener, started, first_token: None, choices, pieces: 0, bytes: 0, embedding: None, usage }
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

    pub fn finish(self) -> Result<Answer, Fault> {
        let ignored = |field| Fault::DeadEnd(format!("the server has ignored {field}"));
        let mut others = Vec::new();
        let output = if let Some(sampling) = &self.call.sampling {
            for (place, choice) in self.choices.into_iter().enumerate() {
                let choice =
                    if place == 0 { choice.unwrap_or_default() } else { choice.ok_or_else(|| ignored("n"))? };
                others.push(choice.finish(place, sampling)?);
            }
            others.remove(0)
        } else {
            let is_sound = |numbers: &Vec<f32>| !numbers.is_empty() && numbers.iter().all(|number| number.is_finite());
            let lacking = || Fault::Failed("the server's answer ended without an embedding".to_owned());
            let embedding = self.embedding.filter(is_sound).ok_or_else(lacking)?;
            if self.call.dimensions.is_some_and(|dimensions| dimensions as usize != embedding.len()) {
                return Err(ignored("dimensions"));
            }
            Output::Embedding(embedding)
        };
        let response = Response {
            output,
            prompt_tokens: self.usage.prompt_tokens.unwrap_or(0) as usize,
            started: self.started,
            first_token: self.first_token.unwrap_or_else(Instant::now),
            log_probability: None,
        };
        let completion_tokens = self.usage.completion_tokens.map_or(self.pieces, |it| it as usize);
        Ok(Answer { response, others, completion_tokens })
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
        for fragment in choices.into_iter().flatten() {
            let choice = self.choices.get_mut(fragment.index.unwrap_or(0));
            let Some((choice, sampling)) = choice.zip(self.call.sampling.as_ref()) else { continue };
            let grown = choice.get_or_insert_default().add(fragment, sampling, self.listener.as_ref())?;
            if grown > 0 {
                self.first_token.get_or_insert_with(Instant::now);
                (self.pieces, self.bytes) = (self.pieces + 1, self.bytes + grown);
                check_size(self.bytes, PIECE_BYTES_MAX)?;
            }
        }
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
