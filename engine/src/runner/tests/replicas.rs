//! Replicas that pull from one backlog, on devices that queue their steps.

use super::*;

fn queueing(pages: usize) -> FakeDecoder {
    FakeDecoder::new(pages).queueing(true)
}

fn answered(model: &Model) -> Vec<u64> {
    model.replicas().iter().map(|replica| replica.stats.generated_tokens).collect()
}

#[test]
fn a_burst_that_one_replica_could_hold_is_spread_over_both() {
    let (threads, gate) = ([start(), start()], Arc::new(std::sync::Barrier::new(2)));
    // Neither finishes its first step, and so becomes the emptier one, before both have pulled.
    let gated = || {
        let mut gate = Some(gate.clone());
        FakeDecoder::with_hook(64, move || _ = gate.take().map(|gate| gate.wait())).queueing(true)
    };
    let model = replicated([(&threads[0], gated()), (&threads[1], gated())]);
    let held = threads.each_ref().map(hold);
    let prompts: Vec<_> = (0..10).map(|number| format!("question {number}")).collect();
    let pending: Vec<_> = prompts.iter().map(|prompt| submit(&model, prompt, 7)).collect();
    assert_eq!(model.stats().waiting, 10);
    drop(held);
    assert!(pending.into_iter().map(output).eq(prompts.iter().map(|prompt| expected(prompt, 7))));
    assert_eq!(answered(&model), [35, 35]);
}

#[test]
fn a_replica_that_is_held_up_takes_nothing_and_holds_nothing_back() {
    let threads = [start(), start()];
    let model = replicated([(&threads[0], queueing(64)), (&threads[1], queueing(64))]);
    let _held = hold(&threads[0]);
    let pending: Vec<_> = (0..300).map(|_| submit(&model, "hello", 3)).collect();
    assert!(pending.into_iter().all(|pending| output(pending) == expected("hello", 3)));
    assert_eq!(answered(&model), [0, 900]);
}

#[test]
fn a_failed_device_blames_no_request_and_leaves_the_backlog_to_the_other() {
    let threads = [start(), start()];
    let model = replicated([(&threads[0], queueing(64)), (&threads[1], queueing(64))]);
    let held = hold(&threads[1]);
    assert_eq!(output(submit(&model, "#", 3)), Err(ModelError::Stopped));
    let failures: Vec<_> = model.replicas().into_iter().map(|replica| replica.failure).collect();
    assert_eq!(
        (failures, model.is_stopped()),
        (vec![Some("fake failed: a fault; restart the node to use it again".to_owned()), None], false)
    );

    drop(held);
    assert_eq!(output(submit(&model, "next", 3)), expected("next", 3));
    assert_eq!(output(submit(&model, "#", 3)), Err(ModelError::Stopped));
    assert!(model.is_stopped());
    assert_eq!(output(submit(&model, "last", 3)), Err(ModelError::Stopped));
}

#[test]
fn a_prompt_must_fit_the_smallest_replica() {
    let thread = start();
    let model = replicated([(&thread, queueing(64)), (&thread, queueing(2))]);
    let error = model.prepare(&request(&model, &"x".repeat(40), 1)).unwrap_err().to_string();
    assert!(error.contains("room for 32"), "{error}");
}

#[test]
fn a_device_that_queues_runs_no_step_past_max_tokens_and_fills_the_pool_to_its_end() {
    let model = generator(&start(), queueing(2));
    assert_eq!(output(submit(&model, "hello", 27)), expected("hello", 27));
    assert_eq!(model.stats().steps, 27);
    assert_eq!(output(submit(&model, "hello", 28)), Err(ModelError::OutgrewCache { cache_tokens: 32 }));
}

#[test]
fn a_replica_with_no_room_leaves_its_share_to_the_others() {
    let model = embedder(&start());
    let backlog = Backlog::default();
    let [full, free] = [(); 2].map(|()| backlog.tap(String::new(), thread::current()));
    let slots = Slots::new(10);
    let push = |_| {
        let (reply, caller) = Reply::new(wait(slots.acquire(0)));
        backlog.push(Job {
            prepared: model.prepare(&request(&model, "good", 1)).unwrap(),
            adapter: None,
            listener: None,
            reply,
        });
        caller
    };
    let _callers: Vec<_> = (0..10).map(push).collect();
    assert_eq!([free.pull(100).len(), full.pull(0).len(), free.pull(100).len()], [5, 0, 5]);
}
