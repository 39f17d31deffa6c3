//! Urgent requests on their way past full slots, a long backlog and a full batch.

use super::*;

fn submit_at(priority: i32, model: &Model, text: &str, max_tokens: u32) -> Pending {
    wait(model.reserve_for(priority)).submit(model.prepare(&request(model, text, max_tokens)).unwrap())
}

fn at_once<F: Future>(future: F) -> Option<F::Output> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

#[test]
fn each_priority_leaves_slots_for_those_above_it_up_to_twice_the_capacity() {
    let slots = Slots::new(16);
    let fill = |priority| std::iter::from_fn(|| at_once(slots.acquire(priority))).collect::<Vec<_>>();
    let held = [0, 1, 2, 3, 4, 5].map(fill);
    assert_eq!(held.each_ref().map(Vec::len), [16, 8, 4, 2, 1, 0]);
    drop(held);
    assert_eq!(fill(0).len(), 16);
}

#[test]
fn a_slot_that_is_given_to_a_waiter_who_leaves_goes_to_the_next() {
    let slots = Slots::new(1);
    let held = wait(slots.acquire(5));
    let [mut low, mut high] = [0, 1].map(|priority| Box::pin(slots.acquire(priority)));
    assert!(at_once(&mut low).is_none() && at_once(&mut high).is_none());
    drop(held);
    assert!(at_once(&mut low).is_none());
    drop(high);
    assert!(at_once(&mut low).is_some());
}

#[test]
fn an_urgent_request_is_answered_in_the_next_step_of_a_saturated_decoder() {
    let engine = start();
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let model = generator(&engine, FakeDecoder::with_hook(2000, move || _ = (entered.send(()), released.recv())));
    let held = hold(&engine);
    let background: Vec<_> = (0..model.capacity()).map(|_| submit(&model, "hi", 5)).collect();
    drop(held);
    has_entered.recv_timeout(DEADLINE).unwrap();

    let urgent = submit_at(1, &model, "urgent", 1);
    (0..2).for_each(|_| release.send(()).unwrap());
    assert_eq!(output(urgent), expected("urgent", 1));
    assert_eq!(model.stats().preemptions, 1);
    drop(release);
    assert!(background.into_iter().all(|pending| output(pending) == expected("hi", 5)));
}

#[test]
fn an_urgent_text_has_an_encoders_next_step_to_itself() {
    let engine = start();
    let model = embedder(&engine);
    let held = hold(&engine);
    let background: Vec<_> = (0..model.capacity()).map(|_| submit(&model, "good", 1)).collect();
    let urgent = submit_at(1, &model, "good", 1);
    drop(held);
    let urgent = wait(urgent).unwrap();
    assert!(background.into_iter().all(|pending| wait(pending).unwrap().started >= urgent.first_token));
    assert_eq!(model.stats().batch_sizes.steps[0], 1);
}
