//! A result, read as a turn of its conversation.

use fatwood_engine::{Message, Role, ToolCall};
use fatwood_storage::batch::Record;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ConversationId;
use super::transcript::TurnId;
use crate::cluster::catalog::PipelineId;

/// A result's `memory`: what the rest of it does not tell about its turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// How many earlier turns its request has from the memory.
    pub turns: usize,
    /// Where this turn begins among the request's messages.
    pub first_message: usize,
    /// Its age counts from here. It also orders a conversation, across routes and partitions.
    pub timestamp: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Turn {
    pub conversation: ConversationId,
    pub id: TurnId,
    pub messages: Vec<Message>,
}

/// Of several choices, these fields are the first's.
#[derive(Deserialize)]
struct ResultValue {
    id: String,
    text: String,
    #[serde(default)]
    tool_calls: Vec<ToolCall>,
    request: Chat,
    memory: Note,
}

#[derive(Deserialize)]
struct Chat {
    messages: Vec<Message>,
}

impl Note {
    /// Whether the message at this place in the request came from the memory, and not from the record.
    pub fn has_recalled(&self, place: usize, message: &Message) -> bool {
        self.turns > 0 && place < self.first_message && message.role != Role::System
    }
}

impl Turn {
    /// `None` unless `record` is a result that `pipeline` wrote as part of a conversation.
    pub fn read(record: &Record, pipeline: PipelineId) -> Option<Turn> {
        // Earlier ids are from further upstream, and a dead letter's own is followed by its error.
        let own = &record.headers[record.headers.iter().rposition(|header| header.key == "fatwood.id")?..];
        let id = own[0].value.as_deref().filter(|id| id.starts_with(format!("{pipeline}-").as_bytes()))?;
        if own.iter().any(|header| header.key == "fatwood.error.kind") {
            return None;
        }
        let key = record.key.as_deref()?;
        let result = serde_json::from_slice::<ResultValue>(record.value.as_deref()?).ok();
        let ResultValue { text, tool_calls, request, memory, .. } = result.filter(|it| it.id.as_bytes() == id)?;
        let said = request.messages.into_iter().skip(memory.first_message).filter(|it| it.role != Role::System);
        let digest = Sha256::digest(id);
        Some(Turn {
            conversation: ConversationId::of(memory.tenant.as_deref(), key),
            id: TurnId { time_ms: memory.timestamp, digest: std::array::from_fn(|place| digest[place]) },
            messages: said.chain([Message { tool_calls, ..Message::new(Role::Assistant, text) }]).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use fatwood_storage::Offset;
    use fatwood_storage::batch::Header;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_pipeline_s_own_keyed_result_is_a_turn() {
        let (pipeline, other) = (PipelineId::random(), PipelineId::random());
        let (id, foreign) = (format!("{pipeline}-0-7"), format!("{other}-0-7"));
        let said = [("system", "Be brief"), ("user", "Hi"), ("assistant", "Hello"), ("user", "Why?")];
        let value = json!({
            "id": id, "text": "Because",
            "request": {"messages": said.map(|(role, content)| json!({"role": role, "content": content}))},
            "memory": {"turns": 1, "first_message": 3, "timestamp": 5, "tenant": "gold"},
        });
        let record = |headers: &[(&'static str, &str)]| {
            let header =
                |&(key, value): &(&'static str, &str)| Header { key: key.into(), value: Some(value.to_owned().into()) };
            let (value, headers) = (Some(value.to_string().into()), headers.iter().map(header).collect());
            Record { offset: Offset(0), timestamp: 9, key: Some("ann".into()), value, headers }
        };
        let own = record(&[("fatwood.id", &foreign), ("fatwood.error.kind", "model"), ("fatwood.id", &id)]);
        let turn = Turn::read(&own, pipeline).unwrap();
        assert_eq!((turn.conversation, turn.id.time_ms), (ConversationId::of(Some("gold"), b"ann"), 5));
        assert_eq!(turn.messages, [Message::new(Role::User, "Why?"), Message::new(Role::Assistant, "Because")]);

        for stranger in [
            record(&[]),
            record(&[("fatwood.id", &id), ("fatwood.id", &foreign)]),
            record(&[("fatwood.id", &id), ("fatwood.error.kind", "model")]),
            record(&[("fatwood.id", &format!("{pipeline}-0-8"))]),
            Record { key: None, ..own.clone() },
            Record { value: Some("{".into()), ..own.clone() },
        ] {
            assert_eq!(Turn::read(&stranger, pipeline), None, "{stranger:?}");
        }
    }

    #[test]
    fn no_tenant_and_key_stand_for_another_pair() {
        let pairs = [(None, "ab"), (Some(""), "ab"), (Some("a"), "b"), (Some("ab"), "")];
        let ids = pairs.map(|(tenant, key)| ConversationId::of(tenant, key.as_bytes()));
        assert_eq!(std::collections::HashSet::from(ids).len(), pairs.len());
    }
}
