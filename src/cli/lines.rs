//! The lines of a text file, however an editor saved it.

use std::io::{self, BufRead, BufReader, Read};

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LineError {
    #[error("cannot read the input: {0}")]
    Read(#[from] io::Error),
    #[error("line {0} is not UTF-8; save the file as UTF-8")]
    Encoding(u64),
    #[error("line {0} has a carriage return inside it; save the file with LF or CRLF line endings")]
    CarriageReturn(u64),
    #[error("line {number} is longer than the {bytes_max} bytes that the topic takes")]
    TooLong { number: u64, bytes_max: usize },
}

/// Leaves out a byte order mark, line endings and blank lines.
pub struct Lines<R> {
    input: BufReader<R>,
    line: Vec<u8>,
    number: u64,
    bytes_max: usize,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, bytes_max: usize) -> Lines<R> {
        Lines { input: BufReader::with_capacity(BUFFER_BYTES, input), line: Vec::new(), number: 0, bytes_max }
    }

    /// Of the line that was read last, counting blank ones.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Whether the next line can be had without waiting for whoever writes the input.
    pub fn has_more_at_hand(&self) -> bool {
        self.input.buffer().trim_ascii_start().contains(&b'\n')
    }

    pub fn read(&mut self) -> Result<Option<String>, LineError> {
        loop {
            self.line.clear();
            self.number += 1;
            let Lines { number, bytes_max, .. } = *self;
            match (&mut self.input).take(bytes_max as u64 + 1).read_until(b'\n', &mut self.line)? {
                0 => return Ok(None),
                length if length > bytes_max => return Err(LineError::TooLong { number, bytes_max }),
                _ => {}
            }
            let text = str::from_utf8(&self.line).map_err(|_| LineError::Encoding(number))?;
            let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            if text.contains('\0') {
                return Err(LineError::Encoding(number));
            } else if text.trim().contains('\r') {
                return Err(LineError::CarriageReturn(number));
            } else if !text.trim().is_empty() {
                return Ok(Some(text.to_owned()));
            }
        }
    }
}
