//! Puts earlier turns before a record's messages, as many as the model has room for. It does no I/O.

use fatwood_engine::{Message, Role};

/// A request's messages, with the place at which its own turn begins.
#[derive(Debug, PartialEq)]
pub struct Woven {
    pub messages: Vec<Message>,
    pub first_message: usize,
}

/// Whether earlier turns belong before these messages. A client that sends the model's answers keeps its own history.
pub fn takes_history(own: &[Message]) -> bool {
    first_message(own) == lead(own) && lead(own) < own.len()
}

/// `turns` go after the system messages that `own` begins with.
pub fn weave(own: &[Message], turns: &[Vec<Message>]) -> Woven {
    let (system, rest) = own.split_at(lead(own));
    let (history, mut messages) = (turns.concat(), system.to_vec());
    for (place, message) in history.iter().enumerate() {
        // Servers refuse a call without its result, as when the user went on, and a result whose call was dropped.
        let replies = history[place + 1..].iter().chain(rest).take_while(|it| it.role == Role::Tool);
        let mut message = message.clone();
        message.tool_calls.retain(|call| replies.clone().any(|reply| reply.tool_call_id.as_ref() == Some(&call.id)));
        let calls = messages.iter().rfind(|it| it.role != Role::Tool).map_or(&[][..], |it| &it.tool_calls);
        if message.tool_call_id.as_ref().is_none_or(|id| calls.iter().any(|call| call.id == *id)) {
            messages.push(message);
        }
    }
    let first_message = first_message(own) + messages.len() - system.len();
    messages.extend_from_slice(rest);
    Woven { messages, first_message }
}

/// The greatest count from 1 to `most` for which `attempt` gives something. Usually that is `most`, so it goes first.
pub fn most_that_fit<T>(most: usize, mut attempt: impl FnMut(usize) -> Option<T>) -> Option<T> {
    let (mut untried, mut count, mut best) = (1..most + 1, most, None);
    while !untried.is_empty() {
        match attempt(count) {
            Some(fit) => (best, untried.start) = (Some(fit), count + 1),
            None => untried.end = count,
        }
        count = untried.start.midpoint(untried.end);
    }
    best
}

fn lead(own: &[Message]) -> usize {
    own.iter().take_while(|message| message.role == Role::System).count()
}

/// After the last answer that something follows.
fn first_message(own: &[Message]) -> usize {
    let followed = &own[..own.len().saturating_sub(1)];
    followed.iter().rposition(|message| message.role == Role::Assistant).map_or(lead(own), |answer| answer + 1)
}

#[cfg(test)]
mod tests {
    use fatwood_engine::ToolCall;

    use super::*;

    /// A word for each: its role's initial, and for the assistant and tools the ids of calls.
    fn script(words: &str) -> Vec<Message> {
        let call = |id: char| ToolCall { id: id.into(), name: "look".into(), arguments: "{}".into() };
        let message = |word: &str| match word.split_at(1) {
            ("s", text) => Message::new(Role::System, text),
            ("u", text) => Message::new(Role::User, text),
            ("a", ids) => Message { tool_calls: ids.chars().map(call).collect(), ..Message::new(Role::Assistant, "") },
            (_, id) => Message { tool_call_id: Some(id.into()), ..Message::new(Role::Tool, "") },
        };
        words.split_whitespace().map(message).collect()
    }

    #[test]
    fn turns_follow_the_system_messages_and_have_no_half_of_a_call() {
        for (own, turns, woven, first_message) in [
            ("u3", &["u1 a", "u2 a"][..], "u1 a u2 a u3", 4),
            ("s s u2 s u3", &["u1 a"], "s s u1 a u2 s u3", 4),
            ("s t1 t2", &["u1 a12"], "s u1 a12 t1 t2", 3),
            ("u2", &["u1 a12"], "u1 a u2", 2),
            ("u2", &["u1 a12", "t2 a"], "u1 a2 t2 a u2", 4),
            ("t2", &["t1 a2"], "a2 t2", 1),
            ("s u1 a u2", &[], "s u1 a u2", 3),
            ("", &[], "", 0),
        ] {
            let turns = Vec::from_iter(turns.iter().copied().map(script));
            assert_eq!(weave(&script(own), &turns), Woven { messages: script(woven), first_message }, "{own}");
        }
    }

    #[test]
    fn a_record_with_an_answer_before_its_last_message_has_its_own_history() {
        let takes = |words| takes_history(&script(words));
        assert_eq!(["u", "s u u", "t1", "u a"].map(takes), [true; 4]);
        assert_eq!(["u a u", "s a1 t1", "s", ""].map(takes), [false; 4]);
    }

    #[test]
    fn the_search_finds_the_most_that_fit_in_few_attempts() {
        for (most, room) in (0..40).flat_map(|most| (0..45).map(move |room| (most, room))) {
            let mut attempts = 0;
            let found = most_that_fit(most, |count| {
                attempts += 1;
                (count <= room).then_some(count)
            });
            assert_eq!(found, Some(most.min(room)).filter(|&count| count > 0));
            assert!(attempts <= if most <= room { 1 } else { 7 });
        }
    }
}
