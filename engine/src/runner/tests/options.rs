//! Penalties, log-probabilities and forced calls, on devices that queue their steps and on those that do not.

use serde_json::json;

use super::*;
use crate::request::{Message, Role};
use crate::response::{Listener, TokenLogprob};
use crate::sampling::{Logprobs, Penalties};
use crate::tools::tests::{function, tools};
use crate::tools::{ToolChoice, Tools};

fn ask(model: &Model, request: &Request) -> Pending {
    wait(model.reserve()).submit(model.prepare(request).unwrap())
}

fn text(pending: Pending) -> String {
    let Ok(Output::Text { text, .. }) = output(pending) else { panic!("it is answered") };
    text
}

#[test]
fn penalties_count_every_earlier_token_and_leave_the_neighbours_alone() {
    for queues in [false, true] {
        let engine = start();
        let model = generator(&engine, FakeDecoder::new(64).queueing(queues));
        let penalised = |penalties| {
            let mut request = request(&model, "hello", 8);
            request.sampling.penalties = penalties;
            ask(&model, &request)
        };
        let bias = |letter: u8, bias| [(TokenId(letter.into()), bias)].into();
        let held = hold(&engine);
        let frequent = penalised(Penalties { frequency_penalty: 2.0, ..Default::default() });
        let plain = submit(&model, "hello", 8);
        let present =
            penalised(Penalties { presence_penalty: 2.0, logit_bias: bias(b'z', 11.0), frequency_penalty: 0.0 });
        let banned = penalised(Penalties { logit_bias: bias(b'a', -100.0), ..Default::default() });
        drop(held);

        // Either letter is behind once it has been used more often than the other.
        let frequent = text(frequent);
        assert!(frequent.as_bytes().chunks(2).all(|pair| pair == b"ab" || pair == b"ba"), "{frequent}");
        let present = text(present);
        assert!(present.starts_with('z') && !present.starts_with("zz"), "{present}");
        assert_eq!((text(banned), output(plain)), ("b".repeat(8), expected("hello", 8)));
    }
}

#[test]
fn logprobs_come_with_their_pieces_and_end_with_the_text() {
    for queues in [false, true] {
        let model = generator(&start(), FakeDecoder::new(64).queueing(queues));
        let mut request = request(&model, "hello", 200);
        (request.sampling.stop, request.sampling.logprobs) = (vec!["abba".into()], Some(Logprobs { top: 2 }));
        let (sender, pieces) = mpsc::channel();
        let listener: Listener =
            Arc::new(move |piece| sender.send((piece.choice, piece.text.to_owned(), piece.logprobs.to_vec())).unwrap());
        let pending = wait(model.reserve()).submit_with(model.prepare(&request).unwrap().choice(3), Some(listener));
        let Ok(Output::Text { text, logprobs: Some(logprobs), finish_reason: FinishReason::Stop, .. }) =
            output(pending)
        else {
            panic!("it stops, with logprobs")
        };

        let spell = |logprobs: &[TokenLogprob]| String::from_iter(logprobs.iter().map(|entry| entry.token.as_str()));
        let pieces = Vec::from_iter(pieces.try_iter());
        assert!(pieces.iter().all(|(choice, text, logprobs)| *choice == 3 && *text == spell(logprobs)));
        assert_eq!(Vec::from_iter(pieces.into_iter().flat_map(|piece| piece.2)), logprobs);
        assert_eq!(spell(&logprobs), text);
        for TokenLogprob { token, logprob, top_logprobs, .. } in logprobs {
            let [first, second] = &top_logprobs[..] else { panic!("two were asked for") };
            assert_eq!((&first.token, first.logprob, logprob, second.logprob), (&token, -0.5, -0.5, -1.5));
        }
    }
}

#[test]
fn a_forced_call_fits_its_schema_and_is_never_heard() {
    for queues in [false, true] {
        let decoder = FakeDecoder::new(64).queueing(queues);
        let folder = fixture::chat_model(crate::tools::tests::TERSE);
        let replica = place(&start(), Network::Decoder(Box::new(decoder)));
        let model = Model::start(folder.path(), vec![replica], Precision::F32).unwrap();
        let schema = json!({"properties": {"gear": {"enum": [1, 2]}}, "required": ["gear"]});
        let offered = Tools { parallel: false, ..tools(ToolChoice::Required, [function("shift", schema)]) };
        let call = |seed, max_tokens| {
            let (tools, stop) = (Some(offered.clone()), vec!["\n".into()]);
            let sampling = SamplingOptions { seed, max_tokens: Some(max_tokens), tools, stop, ..Default::default() };
            let request =
                Request { input: Input::Chat(vec![Message::new(Role::User, "go")]), sampling, truncate: false };
            let listener: Listener = Arc::new(|piece| panic!("heard {piece:?}"));
            let pending = wait(model.reserve()).submit_with(model.prepare(&request).unwrap(), Some(listener));
            let Ok(Output::Text { text, tool_calls, finish_reason, .. }) = output(pending) else { panic!("no answer") };
            assert_eq!(text, "");
            (tool_calls, finish_reason)
        };

        let (calls, finish_reason) = call(1, 100);
        assert_eq!((calls.len(), calls[0].name.as_str(), finish_reason), (1, "shift", FinishReason::ToolCalls));
        assert!([r#"{"gear": 1}"#, r#"{"gear": 2}"#].contains(&calls[0].arguments.as_str()), "{calls:?}");
        assert!(call(1, 100).0 == calls && call(2, 100).0[0].id != calls[0].id);
        for max_tokens in [3, 11, 30] {
            assert_eq!(call(1, max_tokens), (Vec::new(), FinishReason::Length));
        }
    }
}
