//! Streaming decompression of a batch's records, in bounded memory, and compressing those that compaction keeps.

use std::io::{self, BufRead, BufReader, Cursor, Read, Write};

use bytes::{Buf, Bytes};
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::CParameter;

use super::{BatchError, MAX_DECOMPRESSED_BYTES, Violation};

const BUFFER_BYTES: usize = 32 << 10;
/// 8 MiB, which every zstd level up to 19 stays within. A frame names its window, and the decoder allocates it.
const ZSTD_WINDOW_LOG_MAX: u32 = 23;
/// Snappy's densest element turns 3 bytes into 64.
const SNAPPY_EXPANSION_MAX: usize = 22;
const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The magic and two version numbers.
const XERIAL_HEADER_BYTES: usize = 16;
const LZ4_MAGIC: &[u8] = b"\x04\x22\x4d\x18";

/// In the order of their ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

pub(super) type Decoder = Box<dyn BufRead + Send>;

impl Compression {
    pub(super) fn from_id(id: i16) -> Result<Compression, BatchError> {
        match id {
            0 => Ok(Compression::None),
            1 => Ok(Compression::Gzip),
            2 => Ok(Compression::Snappy),
            3 => Ok(Compression::Lz4),
            4 => Ok(Compression::Zstd),
            _ => Err(BatchError::UnsupportedCompression(id)),
        }
    }

    /// Refuses what our decoders read but Java's do not. Stored, it would stop every such consumer at its offset.
    pub(super) fn check_framing(self, input: &[u8]) -> Result<(), Violation> {
        match self {
            Compression::Lz4 => check_lz4_frame(input),
            Compression::Snappy => match input.strip_prefix(XERIAL_MAGIC).map(|mut rest| rest.try_get_i32()) {
                Some(Ok(..1)) => Err(Violation::Malformed("its snappy frame has a version below 1")),
                _ => Ok(()),
            },
            Compression::None | Compression::Gzip | Compression::Zstd => Ok(()),
        }
    }

    pub(super) fn decoder(self, input: Bytes) -> Result<Decoder, BatchError> {
        Ok(match self {
            Compression::None => Box::new(Cursor::new(input)),
            Compression::Gzip => buffered(flate2::bufread::MultiGzDecoder::new(Cursor::new(input))),
            Compression::Snappy => Box::new(Snappy::new(input)),
            Compression::Lz4 => buffered(Lz4 { frame: FrameDecoder::new(Unending(input)), has_ended: false }),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(Cursor::new(input)).map_err(decoder_error)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX).map_err(decoder_error)?;
                buffered(decoder)
            }
        })
    }

    /// Appends `plain` to `out`, in a form that every client reads.
    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Compression::None => out.extend_from_slice(plain),
            Compression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            Compression::Snappy => out.extend(snap::raw::Encoder::new().compress_vec(plain)?),
            Compression::Lz4 => {
                let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
                encoder.write_all(plain)?;
                encoder.finish()?;
            }
            // In one piece, so that the frame states its size. Some clients otherwise read only a megabyte.
            Compression::Zstd => {
                let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
                // It must see as far back as the producer's could, or a batch of large, alike records would swell.
                compressor.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG_MAX))?;
                compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
                out.extend(compressor.compress(plain)?);
            }
        }
        Ok(())
    }
}

/// Recovers a [`BatchError`] that travelled through `io::Read`, or wraps a codec's own complaint.
#[cold]
pub(super) fn decoder_error(error: io::Error) -> BatchError {
    error.downcast().unwrap_or_else(|error| Violation::Decompression(error.to_string()).into())
}

fn buffered(decoder: impl Read + Send + 'static) -> Decoder {
    Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder))
}

/// The decoder also reads the legacy format and linked blocks, and takes an empty block for the end mark.
fn check_lz4_frame(input: &[u8]) -> Result<(), Violation> {
    const INCOMPLETE: Violation = Violation::Malformed("its lz4 frame has no end mark");
    const UNCOMPRESSED: u32 = 1 << 31;
    let Some([flags, _block_size, rest @ ..]) = input.strip_prefix(LZ4_MAGIC) else {
        return Err(Violation::Malformed("its records are not in the lz4 frame format"));
    };
    let [has_content_size, has_block_checksums, is_independent] = [3, 4, 5].map(|bit| flags & (1 << bit) != 0);
    if !is_independent {
        return Err(Violation::Malformed("its lz4 blocks are linked; Kafka clients read only independent ones"));
    }
    // The header ends with a checksum of one byte.
    let mut rest = rest.get(8 * usize::from(has_content_size) + 1..).ok_or(INCOMPLETE)?;
    loop {
        let bytes = match rest.try_get_u32_le().map_err(|_| INCOMPLETE)? {
            0 => return Ok(()),
            size => (size & !UNCOMPRESSED) as usize + 4 * usize::from(has_block_checksums),
        };
        rest = rest.get(bytes..).ok_or(INCOMPLETE)?;
    }
}

/// Exactly one complete LZ4 frame, whose blocks the format caps at 4 MiB. The decoder by itself would accept a missing
/// end mark or bytes after it, and we would store a batch that consumers cannot read.
struct Lz4 {
    frame: FrameDecoder<Unending>,
    has_ended: bool,
}

impl Read for Lz4 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = if self.has_ended { 0 } else { self.frame.read(buffer)? };
        self.has_ended = bytes == 0;
        if self.has_ended && !self.frame.get_ref().0.is_empty() {
            return Err(io::Error::other("bytes follow the lz4 frame"));
        }
        Ok(bytes)
    }
}

/// Input whose end is an error.
struct Unending(Bytes);

impl Read for Unending {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_copy_to_slice(buffer).map_err(|_| io::Error::other("the lz4 frame is incomplete"))?;
        Ok(buffer.len())
    }
}

/// Snappy as one raw block (librdkafka), or as length-prefixed blocks in xerial's frame (Java, kafka-python).
struct Snappy {
    input: Bytes,
    framed: bool,
    block: Vec<u8>,
    consumed: usize,
}

impl Snappy {
    fn new(mut input: Bytes) -> Snappy {
        let framed = input.len() >= XERIAL_HEADER_BYTES && input.starts_with(XERIAL_MAGIC);
        if framed {
            input.advance(XERIAL_HEADER_BYTES);
        }
        Snappy { input, framed, block: Vec::new(), consumed: 0 }
    }

    fn decompress_block(&mut self) -> io::Result<()> {
        let length = if self.framed { self.input.try_get_u32()? as usize } else { self.input.len() };
        if length > self.input.len() {
            return Err(io::Error::other("a snappy block runs past the end of the batch"));
        }
        let compressed = self.input.split_to(length);
        // A block cannot be streamed, so the size it declares is checked before it is allocated.
        let bytes = snap::raw::decompress_len(&compressed)?;
        if bytes > MAX_DECOMPRESSED_BYTES {
            let limit = MAX_DECOMPRESSED_BYTES;
            return Err(io::Error::other(BatchError::TooLarge { what: "the batch", bytes, limit }));
        }
        if bytes > length * SNAPPY_EXPANSION_MAX {
            return Err(io::Error::other(format!("a snappy block of {length} bytes cannot expand to {bytes}")));
        }
        self.block.resize(bytes, 0);
        self.consumed = 0;
        snap::raw::Decoder::new().decompress(&compressed, &mut self.block)?;
        Ok(())
    }
}

impl BufRead for Snappy {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.block.len() && !self.input.is_empty() {
            self.decompress_block()?;
        }
        Ok(&self.block[self.consumed..])
    }

    fn consume(&mut self, bytes: usize) {
        self.consumed += bytes;
    }
}

impl Read for Snappy {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fill_buf()?.read(buffer)?;
        self.consume(bytes);
        Ok(bytes)
    }
}
