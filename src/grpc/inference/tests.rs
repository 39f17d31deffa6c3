use bytes::Bytes;
use fatwood_engine::Task;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use serde_json::json;

use super::census::decode;
use super::question::Question;
use super::tensor::{Column, Datatype};
use crate::calls::{INPUTS_MAX, Input, Reply, Target, TargetKind};
use crate::grpc::messages::{Contents, InferRequest, Parameter, RequestedOutput, Scalar, Tensor};
use crate::manifest::Format;

fn target(task: Task) -> Target {
    Target {
        name: "m".to_owned(),
        kind: TargetKind::Model,
        model: Some("m".parse().unwrap()),
        task: Some(task),
        version: Some("v".into()),
        labels: Vec::new(),
        format: Format::Json,
        has_prompt: false,
        is_ready: true,
    }
}

fn request(texts: &[&str]) -> InferRequest {
    let inputs = vec![Tensor::described("text_input", Datatype::Bytes, vec![texts.len() as i64])];
    InferRequest { inputs, raw_inputs: vec![Column::of_bytes(texts).raw.into()], ..InferRequest::default() }
}

fn text(value: &str) -> Parameter {
    Parameter { value: Some(Scalar::Text(value.to_owned())) }
}

fn first_body(request: InferRequest) -> serde_json::Value {
    let Ok(Question { ask, .. }) = Question::read(request, target(Task::Generate)) else { panic!("refused") };
    let Input::Body(body) = &ask.inputs[0] else { panic!("no body") };
    serde_json::from_slice(body).unwrap()
}

#[test]
fn parameters_written_as_text_are_read_as_json_but_a_stop_stays_text() {
    let with =
        |name: &str, value| InferRequest { parameters: [(name.to_owned(), text(value))].into(), ..request(&["a"]) };
    assert_eq!(first_body(with("temperature", "0.5")), json!({"prompt": "a", "temperature": 0.5}));
    assert_eq!(first_body(with("logit_bias", r#"{"2": -1}"#))["logit_bias"], json!({"2": -1}));
    assert_eq!(first_body(with("seed", r#"1, "prompt": "b""#)), json!({"prompt": "a", "seed": r#"1, "prompt": "b""#}));
    assert_eq!(first_body(with("stop", r#"["x", "y"]"#))["stop"], json!(["x", "y"]));
    for stop in ["42", "[]", "[1]", "null"] {
        assert_eq!(first_body(with("stop", stop))["stop"], stop);
    }
}

#[test]
fn many_small_fields_are_refused_before_they_take_memory() {
    let many = 3 * INPUTS_MAX;
    let holding = |tensor| InferRequest { inputs: vec![tensor], ..InferRequest::default() };
    let typed = |count| Tensor {
        contents: Some(Contents { bools: vec![], bytes: vec![Bytes::new(); count] }),
        ..Tensor::default()
    };
    let crowds = [
        InferRequest { inputs: vec![Tensor::default(); many], ..InferRequest::default() },
        InferRequest { outputs: vec![RequestedOutput::default(); many], ..InferRequest::default() },
        InferRequest { raw_inputs: vec![Bytes::new(); many], ..InferRequest::default() },
        holding(Tensor { shape: vec![1; many], ..Tensor::default() }),
        holding(Tensor { parameters: (0..many).map(|at| (at.to_string(), text(""))).collect(), ..Tensor::default() }),
        holding(typed(many)),
    ];
    for crowd in crowds {
        assert!(decode(crowd.encode_to_vec().into()).unwrap_err().message().contains("over 4096 fields"));
    }
    assert!(decode(holding(typed(INPUTS_MAX)).encode_to_vec().into()).is_ok());
    // Groups within groups, of a field that the node does not know.
    assert!(decode(vec![0x7b; 1 << 20].into()).unwrap_err().message().contains("group"));
}

#[test]
fn a_batch_that_two_versions_answered_has_the_labels_of_both_and_names_neither() {
    let reply = |version: &str, scores| {
        let usage = json!({"prompt_tokens": 1, "completion_tokens": 0});
        let result = json!({"model": "m", "version": version, "usage": usage, "label": "z", "scores": scores});
        Reply { id: version.to_owned(), value: result.to_string().into() }
    };
    let replies = [reply("v", json!({"z": 0.75, "b": 0.25})), reply("w", json!({"z": 0.5, "a": 0.5}))];
    let respond = |model_version: &str| {
        let target = Target { labels: vec!["z".to_owned(), "b".to_owned()], ..target(Task::Classify) };
        let request = InferRequest { model_version: model_version.to_owned(), ..request(&["x", "y"]) };
        Question::read(request, target)?.form.response(&replies)
    };
    let response = respond("").unwrap();
    assert_eq!((response.model_version.as_str(), &response.outputs[1].shape[..]), ("", &[2, 3][..]));
    assert_eq!(response.raw_outputs[1], [0.75_f32, 0.25, 0.0, 0.5, 0.0, 0.5].map(f32::to_le_bytes).concat());
    assert_eq!(response.raw_outputs[2], Column::of_bytes(["z", "b", "a"]).raw);
    assert!(respond("v").unwrap_err().message().contains(r#""w" answered"#));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_batch_passes_only_with_the_shape_that_it_has(count in 0..6_usize, claimed in -2..8_i64) {
        let mut request = request(&vec!["é"; count]);
        request.inputs[0].shape = vec![claimed];
        let inputs = Question::read(request, target(Task::Embed)).ok().map(|question| question.ask.inputs.len());
        prop_assert_eq!(inputs, (count > 0 && claimed == count as i64).then_some(count));
    }

    #[test]
    fn a_damaged_request_is_refused_or_has_at_most_its_texts(at in 0..60_usize, byte: u8, cut in 0..80_usize) {
        let mut bytes = InferRequest { parameters: [("n".to_owned(), text("2"))].into(), ..request(&["one", "two"]) }.encode_to_vec();
        let at = at % bytes.len();
        bytes[at] = byte;
        bytes.truncate(cut);
        match decode(bytes.into()).and_then(|request| Question::read(request, target(Task::Generate))) {
            Ok(question) => prop_assert!(question.ask.inputs.len() <= 2),
            Err(status) => prop_assert_eq!(status.code(), tonic::Code::InvalidArgument),
        }
    }
}
