//! Protobuf files, as `.proto` text or as a descriptor in base64. `protox` parses, and `prost-reflect` resolves names.

mod built_in;
mod compare;
mod decode;
mod load;
mod options;
mod print;
mod screen;
mod wire;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message;
use prost_reflect::{FileDescriptor, MessageDescriptor};

pub use self::compare::compare;
pub use self::decode::decode;
use self::load::Loader;
use self::print::{Order, print};
use super::output::Flaw;
use super::varint::Cursor;
use super::{SchemaError, Source, TEXT_BYTES_MAX, refuse};

pub struct Protobuf(FileDescriptor);

impl Protobuf {
    /// Also gives the canonical text.
    pub fn compile(text: &str, references: &[Source]) -> Result<(Protobuf, String), SchemaError> {
        let file = Loader::new(references).root(text)?;
        let printed = print(&file, Order::Declared)?;
        if printed == text {
            return Ok((Protobuf(file), printed));
        } else if printed.len() > TEXT_BYTES_MAX {
            refuse!("as text the schema has {} bytes, and the limit is {TEXT_BYTES_MAX}", printed.len());
        }
        // The text is what will be stored, so it is what counts. A descriptor can say things that no text can.
        let file = Loader::new(references).root(&printed)?;
        print(&file, Order::Declared).map(|canonical| (Protobuf(file), canonical))
    }

    pub fn normalized(&self) -> Option<String> {
        print(&self.0, Order::Sorted).ok()
    }

    pub fn serialized(&self) -> String {
        BASE64_STANDARD.encode(self.0.encode_to_vec())
    }

    /// The size of what it imports without a reference.
    pub fn built_in_bytes(&self) -> usize {
        let files = self.0.parent_pool().file_descriptor_protos();
        files.filter(|file| built_in::may_have(file.name())).map(Message::encoded_len).sum()
    }

    /// Reads a frame's message indexes: how many there are, and the place of a message at each level of the file.
    pub fn message_at(&self, frame: &mut Cursor) -> Result<MessageDescriptor, Flaw> {
        let lacking = || Flaw::Invalid("its message indexes name no message of the schema");
        let levels = usize::try_from(frame.signed()?).map_err(|_| lacking())?;
        let mut index = || usize::try_from(frame.signed()?).map_err(|_| lacking());
        // A lone zero stands for the first message.
        let mut message = self.0.messages().nth(if levels == 0 { 0 } else { index()? }).ok_or_else(lacking)?;
        for _ in 1..levels {
            let (place, is_declared) = (index()?, |child: &MessageDescriptor| !child.is_map_entry());
            // Most serializers count the entries of maps. One that would name an entry does not: Java's, at times.
            let child = message.child_messages().nth(place).filter(is_declared);
            let child = child.or_else(|| message.child_messages().filter(is_declared).nth(place));
            message = child.ok_or_else(lacking)?;
        }
        Ok(message)
    }
}
