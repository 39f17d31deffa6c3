//! The engine's thread and the handles on it, with fake networks.

mod listeners;
mod options;
mod priorities;
mod replicas;
mod schemas;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use super::*;
use crate::backend::{Fitted, Later, Span, StepSize};
use crate::model::{Model, Pending, Placement};
use crate::models::{Encoder, Fitter, Network};
use crate::request::{Input, Request};
use crate::response::{FinishReason, Output};
use crate::sampling::SamplingOptions;
use crate::scheduler::fake_decoder::FakeDecoder;
use crate::text::fixture::{self, START, byte_tokens};
use crate::types::{Precision, Task, TokenId};

const DEADLINE: Duration = Duration::from_secs(60);

/// Embeds a text as its length. It panics on `!`, and gives NaN for an unknown word.
struct FakeEncoder {
    queues: bool,
}

impl Encoder for FakeEncoder {
    fn task(&self) -> Task {
        Task::Embed
    }

    fn context_tokens(&self) -> usize {
        1000
    }

    fn vocabulary(&self) -> usize {
        9
    }

    fn step_size(&self) -> StepSize {
        StepSize { tokens: 512, sequences: 128 }
    }

    fn labels(&self) -> &[String] {
        &[]
    }

    fn fitter(&self) -> Fitter {
        Box::new(|_| Ok(Fitted::new(())))
    }

    fn encode(&mut self, spans: &[Span]) -> Later<Vec<Vec<f32>>> {
        let embed = |Span { tokens, .. }: &Span| {
            assert!(!tokens.contains(&TokenId(8)), "poison");
            vec![if tokens.contains(&TokenId(0)) { f32::NAN } else { tokens.len() as f32 }]
        };
        let rows = spans.iter().map(embed).collect();
        if self.queues { Later::Queued(Box::new(|| Ok(rows))) } else { Later::Ready(rows) }
    }
}

pub(crate) fn wait<F: Future>(future: F) -> F::Output {
    struct Signal(mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            _ = self.0.send(());
        }
    }
    let (sender, woken) = mpsc::channel();
    let (waker, mut future) = (Waker::from(Arc::new(Signal(sender))), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => woken.recv_timeout(DEADLINE).expect("the engine answers"),
        }
    }
}

fn start() -> Arc<Mailbox> {
    Arc::new(spawn(|| ()).unwrap())
}

fn place(thread: &Arc<Mailbox>, network: Network) -> Placement {
    Placement { device: "fake".into(), network, thread: thread.clone() }
}

fn generator(engine: &Arc<Mailbox>, decoder: FakeDecoder) -> Model {
    replicated([(engine, decoder)])
}

fn replicated<const N: usize>(replicas: [(&Arc<Mailbox>, FakeDecoder); N]) -> Model {
    let replicas = replicas.map(|(thread, decoder)| place(thread, Network::Decoder(Box::new(decoder))));
    Model::start(fixture::chat_model("").path(), replicas.into(), Precision::F32).unwrap()
}

fn embedder(engine: &Arc<Mailbox>) -> Model {
    embedder_that(engine, false)
}

fn embedder_that(engine: &Arc<Mailbox>, queues: bool) -> Model {
    let replica = place(engine, Network::Encoder(Box::new(FakeEncoder { queues })));
    Model::start(fixture::word_piece_model().path(), vec![replica], Precision::F32).unwrap()
}

/// Holds the engine's thread inside a step until the result is dropped, so that requests arrive together.
fn hold(engine: &Arc<Mailbox>) -> impl Sized + use<> {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let decoder = FakeDecoder::with_hook(1, move || _ = (entered.send(()), released.recv()));
    let pending = submit(&generator(engine, decoder), "hold", 1);
    has_entered.recv_timeout(DEADLINE).unwrap();
    (pending, release)
}

fn request(model: &Model, text: &str, max_tokens: u32) -> Request {
    let input = if model.task() == Task::Generate { Input::Completion(text.into()) } else { Input::Text(text.into()) };
    Request { input, sampling: SamplingOptions { max_tokens: Some(max_tokens), ..Default::default() }, truncate: false }
}

fn submit(model: &Model, text: &str, max_tokens: u32) -> Pending {
    wait(model.reserve()).submit(model.prepare(&request(model, text, max_tokens)).unwrap())
}

fn output(pending: Pending) -> Result<Output, ModelError> {
    wait(pending).map(|response| response.output)
}

fn expected(prompt: &str, count: usize) -> Result<Output, ModelError> {
    let tokens = FakeDecoder::continuation(&[vec![START], byte_tokens(prompt)].concat(), count);
    let text = tokens.iter().map(|token| char::from(token.0 as u8)).collect();
    Ok(Output::Text { text, tokens, finish_reason: FinishReason::Length, tool_calls: Vec::new(), logprobs: None })
}

#[test]
fn a_panic_or_nan_in_a_decoder_fails_only_the_request_that_caused_it() {
    for queues in [false, true] {
        let engine = start();
        let model = generator(&engine, FakeDecoder::new(64).queueing(queues));
        let prompts = ["!", "x", "?", "y"].map(|end| format!("a prefix that takes up more than two pages{end}"));
        let held = hold(&engine);
        let pending = prompts.each_ref().map(|prompt| submit(&model, prompt, 20));
        drop(held);

        let panicked = Err(ModelError::Panicked("poison".into()));
        let outputs = [panicked, expected(&prompts[1], 20), Err(ModelError::NotFinite), expected(&prompts[3], 20)];
        assert_eq!(pending.map(output), outputs);
        assert_eq!((model.stats().kv_pages_used, model.stats().generated_tokens), (0, 40));
    }
}

#[test]
fn a_panic_or_nan_in_an_encoder_fails_only_the_request_that_caused_it() {
    for queues in [false, true] {
        let engine = start();
        let model = embedder_that(&engine, queues);
        let held = hold(&engine);
        let pending = ["good", "good!", "unknown", "goodness"].map(|text| submit(&model, text, 1));
        drop(held);

        let embedding = |length| Ok(Output::Embedding(vec![length]));
        let outputs =
            [embedding(3.0), Err(ModelError::Panicked("poison".into())), Err(ModelError::NotFinite), embedding(4.0)];
        assert_eq!(pending.map(output), outputs);
        assert_eq!(model.stats().steps, 1 + 4);
    }
}

#[test]
fn an_encoder_fills_each_step_up_to_its_budget() {
    let engine = start();
    let model = embedder(&engine);
    let lengths = [200, 200, 200, 900, 10, 10];
    let held = hold(&engine);
    let pending = lengths.map(|length| submit(&model, &"good ".repeat(length - 2), 1));
    drop(held);
    assert_eq!(pending.map(output), lengths.map(|length| Ok(Output::Embedding(vec![length as f32]))));
    assert_eq!((model.stats().steps, model.stats().prompt_tokens), (4, 1520));
}

#[test]
fn a_busy_model_does_not_keep_another_waiting() {
    let engine = start();
    let (log, turns) = mpsc::channel();
    let models = ["first", "second"].map(|name| {
        let log = log.clone();
        generator(&engine, FakeDecoder::with_hook(64, move || log.send(name).unwrap()))
    });
    let held = hold(&engine);
    let pending = models.each_ref().map(|model| submit(model, "hello", 50));
    drop(held);
    assert_eq!(pending.map(output), [expected("hello", 50), expected("hello", 50)]);
    assert_eq!(turns.try_iter().take(2).collect::<Vec<_>>(), ["first", "second"]);
}

#[test]
fn slots_run_out_and_come_back_when_requests_are_cancelled() {
    let engine = start();
    let model = generator(&engine, FakeDecoder::new(64));
    let held = hold(&engine);
    let pending: Vec<_> = (0..256).map(|_| submit(&model, "hello", 200)).collect();
    let mut next = pin!(model.reserve());
    assert!(next.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());

    drop((pending, held));
    let prepared = model.prepare(&request(&model, "next", 3)).unwrap();
    assert_eq!(output(wait(next).submit(prepared)), expected("next", 3));
    assert_eq!(model.stats().generated_tokens, 3);
}

#[test]
fn a_model_outlives_its_handles_until_its_last_request_ends() {
    let engine = start();
    let (alive, unloaded) = mpsc::channel();
    let model = generator(&engine, FakeDecoder::with_hook(64, move || alive.send(()).unwrap()));
    let held = hold(&engine);
    let pending = submit(&model, "last", 5);
    drop((model, engine, held));
    assert_eq!(output(pending), expected("last", 5));
    assert_eq!(unloaded.try_iter().count(), 5);
    assert_eq!(unloaded.recv_timeout(DEADLINE), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn the_thread_ends_with_the_engine_and_its_idle_models() {
    let ((sender, arrivals), (ended, has_ended)) = (mpsc::channel(), mpsc::channel());
    let handle = thread::spawn(move || {
        run(&arrivals);
        ended.send(())
    });
    let engine = Arc::new(Mailbox::new(sender, handle.thread().clone()));
    let model = embedder(&engine);
    drop(engine);
    assert_eq!(output(submit(&model, "good", 1)), Ok(Output::Embedding(vec![3.0])));
    drop(model);
    assert_eq!(has_ended.recv_timeout(DEADLINE), Ok(()));
}

#[test]
fn a_request_prepared_by_another_model_is_refused() {
    let engine = start();
    let (one, another) = (embedder(&engine), generator(&engine, FakeDecoder::new(1)));
    let prepared = one.prepare(&request(&one, "good", 1)).unwrap();
    assert_eq!(output(wait(another.reserve()).submit(prepared)), Err(ModelError::WrongModel));
}

#[test]
fn a_model_whose_runner_is_gone_says_that_it_has_stopped() {
    let (sender, runners) = mpsc::channel();
    let model = embedder(&Arc::new(Mailbox::new(sender, thread::current())));
    assert!(!model.is_stopped());
    drop(runners);
    assert!(model.is_stopped());
    assert_eq!(output(submit(&model, "a", 1)), Err(ModelError::Stopped));
}
