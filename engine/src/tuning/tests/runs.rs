//! Whole runs, through the public interface.

use std::f32::consts::LN_2;

use super::*;
use crate::adapter::ADAPTER_FILES;
use crate::request::{Request, Role};
use crate::runner::tests::wait;
use crate::{DeviceChoice, EngineOptions, FinishReason, Output, SamplingOptions};

fn engine(threads: usize) -> Engine {
    Engine::start(&DeviceChoice::Cpu, EngineOptions { threads, kv_cache_bytes: Some(1 << 20) }).unwrap()
}

fn tuner(base: &str, examples: &[Example], settings: Settings) -> Result<Tuner, TuneError> {
    engine(1).tuner(&tiny(base), None, None, examples, settings)
}

fn user(content: &str) -> Input {
    Input::Chat(vec![Message::new(Role::User, content)])
}

fn answer(question: &str, answer: &str) -> Example {
    Example::Answer { input: user(question), answer: answer.into() }
}

fn label(text: &str, label: &str) -> Example {
    Example::Label { text: text.into(), label: label.into() }
}

fn assess(tuner: &Tuner, examples: &[Example]) -> Vec<Assessment> {
    tuner.assess(examples).unwrap().into_iter().map(Option::unwrap).collect()
}

fn serve(base: &str, adapter: &Path, input: Input) -> Output {
    let model = engine(1).load(&tiny(base), None).unwrap().with_adapter(adapter).unwrap();
    let prepared = model.prepare(&Request { input, sampling: SamplingOptions::default(), truncate: false }).unwrap();
    wait(wait(model.reserve()).submit(prepared)).unwrap().output
}

#[test]
fn a_tuned_decoder_serves_the_answers_it_was_taught_and_then_stops() {
    let taught = [("the hat", "on a hill"), ("a van", "in the rain")];
    let examples = taught.map(|(question, text)| answer(question, text));
    let settings = Settings { epochs: Some(80), learning_rate: Some(0.01), ..Settings::default() };
    let mut tuner = tuner("llama", &examples, settings).unwrap();
    assert!(assess(&tuner, &examples).iter().all(|it| it.loss > 2.0 && it.is_right == Some(false)));
    finish(&mut tuner);
    let after = assess(&tuner, &examples);
    assert!(after.iter().all(|it| it.loss < 0.5 && it.is_right == Some(true)), "{after:?}");
    assert!(matches!(tuner.step(), Err(TuneError::Finished { steps: 80 })));

    let folder = saved(&tuner);
    for (question, expected) in taught {
        let Output::Text { text, finish_reason, .. } = serve("llama", folder.path(), user(question)) else { panic!() };
        assert_eq!((text.as_str(), finish_reason), (expected, FinishReason::Stop));
    }
    // The next run starts where this one ended, whatever rank it asks for.
    let next = engine(1).tuner(&tiny("llama"), Some(folder.path()), None, &examples, THREE_STEPS).unwrap();
    assert_eq!(assess(&next, &examples), after);
}

#[test]
fn preferences_start_at_ln_2_and_are_learnt_by_the_defaults() {
    let examples = Case::read("llama3-dpo").examples;
    let mut tuner = tuner("llama", &examples, Settings::default()).unwrap();
    assert!(assess(&tuner, &examples).iter().all(|it| (it.loss - LN_2).abs() < 1e-6));
    finish(&mut tuner);
    assert!(assess(&tuner, &examples).iter().all(|it| it.loss < LN_2 - 0.01));
}

#[test]
fn a_head_learns_new_labels_and_one_that_it_lacks_costs_the_cap() {
    let taught = [("the hat", "sales"), ("take it back", "returns"), ("rain!", "weather"), ("a bell", "repairs")];
    let (examples, unseen) = (taught.map(|(text, name)| label(text, name)), [label("the hat", "hats")]);
    let mut tuner = tuner("bert-classifier", &examples, Settings::default()).unwrap();
    let lacking = Assessment { loss: 9.210_34, is_right: Some(false) };
    assert_eq!(assess(&tuner, &examples)[1..3], [lacking; 2]);
    finish(&mut tuner);
    assert_eq!(assess(&tuner, &unseen), [lacking]);

    let folder = saved(&tuner);
    for ((text, name), assessment) in taught.into_iter().zip(assess(&tuner, &examples)) {
        let Output::Scores(scores) = serve("bert-classifier", folder.path(), Input::Text(text.into())) else {
            panic!()
        };
        assert!(scores.iter().map(|(name, _)| name).eq(["sales", "repairs", "other", "returns", "weather"]));
        let (_, probability) = scores.iter().find(|(label, _)| label == name).unwrap();
        assert!(*probability > 0.8 && assessment.is_right == Some(true), "{scores:?}");
        assert!((probability.ln() + assessment.loss).abs() < 1e-3, "{probability} and {assessment:?}");
    }
}

#[test]
fn a_reward_model_learns_its_scores() {
    let Case { base, folder, mut examples, .. } = Case::read("bert-scores");
    examples.extend([1.5, f32::NAN].map(|score| Example::Score { text: "a".into(), score }));
    let mut tuner = engine(1).tuner(&base, Some(&folder), None, &examples, Settings::default()).unwrap();
    assert_eq!(tuner.skipped(), 2);
    finish(&mut tuner);
    let folder = saved(&tuner);
    for example in &examples[..5] {
        let Example::Score { text, score } = example else { panic!() };
        let Output::Scores(scores) = serve("bert-classifier", folder.path(), Input::Text(text.clone())) else {
            panic!()
        };
        assert!(scores.len() == 1 && (scores[0].1 - score).abs() < 0.1, "{scores:?} for {score}");
    }
}

#[test]
fn a_run_that_resumes_on_other_threads_saves_the_bytes_of_one_that_did_not_stop() {
    for case in ["qwen3-sft", "llama3-dpo", "bert-labels"].map(Case::read) {
        let examples = [&case.examples[..], &case.examples[1..]].concat();
        let start = |threads| engine(threads).tuner(&case.base, None, None, &examples, THREE_STEPS).unwrap();
        let (mut whole, mut stopped, mut resumed) = (start(1), start(2), start(3));
        let (losses, folder) = (finish(&mut whole), TempDir::new().unwrap());
        let file = folder.path().join("checkpoint");
        for _ in 0..3 {
            stopped.step().unwrap();
            stopped.checkpoint(&file).unwrap();
        }
        resumed.resume(&file).unwrap();
        assert_eq!(finish(&mut resumed), losses[3..]);
        let weights = |tuner| fs::read(saved(tuner).path().join(ADAPTER_FILES[1])).unwrap();
        assert!(weights(&resumed) == weights(&whole));
    }
}

#[test]
fn a_checkpoint_that_is_damaged_or_of_another_run_is_refused() {
    let start = |text, seed| tuner("llama", &[answer("a", text)], Settings { seed, ..THREE_STEPS }).unwrap();
    let (mut first, folder) = (start("b", 0), TempDir::new().unwrap());
    let file = folder.path().join("checkpoint");
    first.step().unwrap();
    first.checkpoint(&file).unwrap();
    let refusal = |mut tuner: Tuner| {
        let error = tuner.resume(&file).unwrap_err().to_string();
        assert_eq!(tuner.steps_done(), 0);
        error
    };
    assert!([start("c", 0), start("b", 1)].map(refusal).iter().all(|error| error.contains("other examples")));

    let mut bytes = fs::read(&file).unwrap();
    bytes[1000] ^= 1;
    for damaged in [&bytes[..], &bytes[..999], &[]] {
        fs::write(&file, damaged).unwrap();
        assert!(refusal(start("b", 0)).ends_with("it is damaged"));
    }
}

#[test]
fn a_run_whose_loss_is_far_gone_or_not_a_number_has_diverged() {
    let examples = [label("the hat", "sales"), label("the hat", "other")];
    for weight in [1e4, f32::NAN] {
        let mut tuner = tuner("bert-classifier", &examples, Settings::default()).unwrap();
        tuner.optimizer.weights[64] = weight;
        let error = (0..2).find_map(|_| tuner.step().err()).unwrap();
        assert!(matches!(error, TuneError::Diverged { .. }), "{error}");
    }
    let examples = [answer("a", "b")];
    let mut tuner = tuner("llama", &examples, Settings::default()).unwrap();
    tuner.optimizer.weights.fill(1e30);
    assert!(matches!(tuner.step(), Err(TuneError::Diverged { step: 1 })));
    assert!(matches!(tuner.assess(&examples), Err(TuneError::Diverged { .. })));
}

#[test]
fn examples_that_are_too_long_or_empty_are_skipped() {
    let wrong_input = Example::Answer { input: Input::Text("a".into()), answer: "b".into() };
    let long = "x".repeat(5_000_000);
    let examples = [answer(&long, "b"), answer("a", &long), answer("a", ""), wrong_input, answer("a", "b")];
    let tuner = tuner("llama", &examples, Settings::default()).unwrap();
    assert_eq!((tuner.skipped(), tuner.batch()), (4, vec![0]));
    assert!(tuner.assess(&examples).unwrap().iter().map(Option::is_some).eq([false, false, false, false, true]));
}

#[test]
fn what_cannot_be_tuned_is_refused_with_its_reason() {
    let (usual, score) = (Settings::default(), Example::Score { text: "a".into(), score: 1.0 });
    for (base, examples, settings, reason) in [
        ("llama", vec![], usual, "none of the 0 examples"),
        ("llama", vec![answer("a", "")], usual, "none of the 1 examples"),
        ("llama", vec![answer("a", "b"), label("a", "b")], usual, "examples of several kinds"),
        ("llama", vec![label("a", "b")], usual, "a model that generates cannot learn from labels"),
        ("llama", vec![answer("a", "b")], Settings { rank: Some(257), ..usual }, "rank is 257, but must be 1 to 256"),
        ("llama", vec![answer("a", "b")], Settings { epochs: Some(0), ..usual }, "epochs is 0"),
        ("llama", vec![answer("a", "b")], Settings { learning_rate: Some(f32::NAN), ..usual }, "learning_rate is NaN"),
        ("bert-classifier", vec![answer("a", "b")], usual, "a classifier cannot learn from answers"),
        ("bert-classifier", vec![score], usual, "several labels cannot learn from scores"),
        ("distilbert-embedder", vec![label("a", "b")], usual, "a model that embeds"),
    ] {
        let error = tuner(base, &examples, settings).err().unwrap().to_string();
        assert!(error.contains(reason), "{error}");
    }
    let other = Case::read("bert-labels").folder;
    let error = engine(1).tuner(&tiny("llama"), Some(&other), None, &[answer("a", "b")], usual).err().unwrap();
    assert!(error.to_string().contains("the model has no bert.encoder"), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn weights_that_would_not_fit_in_memory_are_refused() {
    assert!(matches!([1, u64::MAX].map(check_room), [Ok(()), Err(TuneError::DoesNotFit { .. })]));
}
