use fatwood_engine::{Input, Role};
use fatwood_storage::Offset;
use fatwood_storage::batch::Header;
use serde_json::json;
use uuid::Uuid;

use super::tests::recipe;
use super::*;
use crate::cluster::catalog::{Occasion, PipelineId};
use crate::pipeline::ID_HEADER;

const OWNER: PipelineId = PipelineId(Uuid::from_u128(7));

fn shadow(keys: &str, passes_over: Option<&str>) -> Recipe {
    let occasion = Occasion::Shadow { passes_over: passes_over.map(|name| name.parse().unwrap()) };
    Recipe {
        rerun: Some(Rerun { results_of: OWNER, private: Default::default(), occasion }),
        ..recipe(keys, Task::Generate).unwrap()
    }
}

/// With these ids in its headers, and without the field `lacking`.
fn result(authors: &[PipelineId], lacking: &str) -> Record {
    let turns = [("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Why?")];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    let mut value = json!({"id": "1", "model": "old", "version": "1", "text": "So.", "timing_ms": {}, "input": {"n": 3},
        "usage": {"prompt_tokens": 1, "completion_tokens": 1}, "request": {"messages": messages, "seed": 5}});
    value.as_object_mut().unwrap().remove(lacking);
    let ids = authors.iter().map(|author| (ID_HEADER, format!("{author}-0-0")));
    let headers = ids.chain([(PRIORITY_HEADER, "9".to_owned())]);
    let headers = headers.map(|(key, value)| Header { key: key.into(), value: Some(value.into()) }).collect();
    Record { offset: Offset(0), timestamp: 0, key: None, value: Some(value.to_string().into()), headers }
}

fn ask(keys: &str, lacking: &str) -> Result<Vec<(Role, String)>, Failure> {
    let recipe = shadow(keys, None);
    let request = recipe.request(&recipe.read(&result(&[OWNER], lacking))?, 99)?;
    let (Input::Chat(messages), 5) = (request.input, request.sampling.seed) else { panic!("not the same request") };
    Ok(messages.into_iter().map(|message| (message.role, message.content)).collect())
}

#[test]
fn only_the_pipelines_own_results_are_taken_and_their_priority_is_not() {
    let other = PipelineId::random();
    let priority = |passes_over, authors: &[PipelineId]| {
        shadow("priority = -4", passes_over).claim(&result(authors, "")).unwrap().map(|claim| claim.priority)
    };
    assert_eq!([priority(None, &[other, OWNER]), priority(Some("new"), &[OWNER])], [Some(-4); 2]);
    assert_eq!([priority(None, &[OWNER, other]), priority(None, &[]), priority(Some("old"), &[OWNER])], [None; 3]);
}

#[test]
fn a_prompt_and_a_system_message_each_replace_only_their_own_part() {
    let texts = |keys| Vec::from_iter(ask(keys, "").unwrap().into_iter().map(|(_, text)| text));
    assert_eq!(texts(""), ["Be kind.", "Hi", "Hello", "Why?"]);
    assert_eq!(texts("system = 'Be odd.'"), ["Be odd.", "Hi", "Hello", "Why?"]);
    assert_eq!(texts("system = ''"), ["Hi", "Hello", "Why?"]);
    let prompted = [(Role::System, "Be kind.".to_owned()), (Role::User, "3!".to_owned())];
    assert_eq!(ask("prompt = '{{ value.n }}!'", "").unwrap(), prompted);
}

#[test]
fn a_result_that_lacks_what_is_needed_says_so() {
    assert_eq!(ask("", "input").unwrap().len(), 4);
    assert_eq!(ask("", "request"), Err(Retained::lacks("request")));
    assert_eq!(ask("prompt = '{{ value }}'", "input"), Err(Retained::lacks("input")));
    assert_eq!(ask("", "usage").unwrap_err().kind, FailureKind::Decode);
}
