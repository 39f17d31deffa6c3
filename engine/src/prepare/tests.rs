use super::*;
use crate::request::Role;
use crate::sampling::SamplingOptions;
use crate::scheduler::fake_decoder::FakeDecoder;
use crate::text::fixture::{self, CHAT_TEMPLATE, END, START, byte_tokens};

/// Prepares for a context of 256 tokens, with a token for each byte.
fn prepare(input: Input, truncate: bool) -> Result<Prepared, RequestError> {
    let network = Network::Decoder(Box::new(FakeDecoder::new(100)));
    let preparer = Preparer::load(fixture::chat_model(CHAT_TEMPLATE).path(), &network).unwrap();
    preparer.prepare(&Request {
        input,
        sampling: SamplingOptions { max_tokens: Some(56), ..Default::default() },
        truncate,
    })
}

fn chat(contents: &[&str]) -> Input {
    Input::Chat(contents.iter().map(|&content| Message::new(Role::User, content)).collect())
}

#[test]
fn truncation_cuts_the_longest_message_and_leaves_room_for_the_answer() {
    let prepared = prepare(chat(&["first", &"x".repeat(5_000_000), "last"]), true).unwrap();
    let turn = |content: &str| [byte_tokens("user\n"), byte_tokens(content), vec![END]].concat();
    let expected = [vec![START], turn("first"), turn(&"x".repeat(162)), turn("last"), byte_tokens("assistant\n")];
    assert_eq!(prepared.tokens, expected.concat());
    assert_eq!(
        (prepared.truncated(), prepared.prompt_tokens(), prepared.sampling().unwrap().max_tokens),
        (true, 200, 56)
    );
}

#[test]
fn truncation_keeps_the_head_of_a_completion_and_leaves_what_fits_alone() {
    let cut = prepare(Input::Completion(format!("head{}", "x".repeat(300))), true).unwrap();
    assert_eq!((cut.truncated(), cut.prompt_tokens(), &cut.tokens[1..5]), (true, 200, &byte_tokens("head")[..]));
    let whole = prepare(Input::Completion("x".repeat(254)), true).unwrap();
    assert_eq!((whole.truncated(), whole.prompt_tokens(), whole.sampling().unwrap().max_tokens), (false, 255, 1));
}

#[test]
fn what_cannot_run_is_refused_with_its_reason() {
    for (input, truncate, reason) in [
        (Input::Completion("x".repeat(255)), false, "the input has 256 tokens, but this model has room for 255"),
        (chat(&[&"x".repeat(5_000_000)]), false, "the input has 5000000 bytes"),
        (chat(&["many"; 100]), true, "the input has 1011 tokens"),
        (chat(&[]), false, "messages is a list of 0, but must be 1 to 4096 long"),
        (Input::Text("hi".into()), false, "the model's task is generate, so it cannot take an input"),
    ] {
        let error = prepare(input, truncate).unwrap_err().to_string();
        assert!(error.starts_with(reason), "{error}");
    }
}
