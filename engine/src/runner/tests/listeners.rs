//! What a listener hears while an answer is generated.

use super::*;
use crate::response::Listener;

fn listen(model: &Model, request: &Request) -> (Pending, mpsc::Receiver<String>) {
    let (sender, pieces) = mpsc::channel();
    let listener: Listener = Arc::new(move |piece| sender.send(piece.text.to_owned()).unwrap());
    (wait(model.reserve()).submit_with(model.prepare(request).unwrap(), Some(listener)), pieces)
}

#[test]
fn the_pieces_join_to_the_text_through_preemption_and_stop_strings() {
    for queues in [false, true] {
        let engine = start();
        let model = generator(&engine, FakeDecoder::new(12).queueing(queues));
        let held = hold(&engine);
        let ask = |number| {
            let mut request = request(&model, &format!("question {number}"), 100);
            request.sampling.stop = vec!["abbabab".into()];
            listen(&model, &request)
        };
        let asked: Vec<_> = (0..16).map(ask).collect();
        drop(held);
        let mut reasons = Vec::new();
        for (pending, pieces) in asked {
            let Ok(Output::Text { text, finish_reason, .. }) = output(pending) else { panic!("it is answered") };
            let pieces: Vec<_> = pieces.try_iter().collect();
            assert_eq!(pieces.concat(), text);
            assert!(pieces.iter().all(|piece| (1..=7).contains(&piece.len())), "{pieces:?}");
            reasons.push(finish_reason);
        }
        assert!(reasons.contains(&FinishReason::Stop) && reasons.contains(&FinishReason::Length));
        assert!(model.stats().preemptions > 0);
    }
}

#[test]
fn a_listener_that_panics_fails_only_its_own_request() {
    let model = generator(&start(), FakeDecoder::new(64));
    let listener: Listener = Arc::new(|_| panic::resume_unwind(Box::new("deaf")));
    let prepared = model.prepare(&request(&model, "hello", 3)).unwrap();
    let pending = wait(model.reserve()).submit_with(prepared, Some(listener));
    assert_eq!(output(pending), Err(ModelError::Panicked("deaf".into())));
    assert_eq!(output(submit(&model, "next", 3)), expected("next", 3));
}
