//! Checks a request against its target's signature, and makes a call of it.

use std::collections::BTreeMap;

use bytes::Bytes;
use fatwood_engine::Task;
use serde::Serialize;
use serde_json::value::RawValue;
use tonic::Status;

use super::answer::{Form, Wish};
use super::parameters::{self, Sampling, unsupported};
use super::{InputName, OutputName, Signature, is_pinned};
use crate::calls::{Ask, Input, Target, TargetKind};
use crate::grpc::messages::{InferRequest, RequestedOutput, Tensor};
use crate::grpc::status::invalid;
use crate::grpc::wire::MESSAGE_BYTES_MAX;

/// The parameter by which Triton's clients ask for the likeliest labels in place of the scores.
const CLASSIFICATION: &str = "classification";

pub struct Question {
    pub ask: Ask,
    pub form: Form,
}

/// Each has at least one element.
struct Inputs(BTreeMap<InputName, Vec<Bytes>>);

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    input: BodyInput<'a>,
    #[serde(flatten)]
    sampling: &'a BTreeMap<&'static str, Box<RawValue>>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum BodyInput<'a> {
    Prompt(&'a str),
    Messages([Message<'a>; 1]),
    Input(&'a str),
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'static str,
    content: &'a str,
}

impl Question {
    pub fn read(request: InferRequest, target: Target) -> Result<Question, Status> {
        let InferRequest { model_version, id, parameters, inputs, outputs, raw_inputs, .. } = request;
        let signature = Signature::of(&target)?;
        let has_columns = inputs.iter().any(|input| input.shape.len() == 2);
        let inputs = Inputs::read(inputs, raw_inputs, signature)?;
        let sampling = Sampling::read(&parameters, inputs.one(InputName::Sampling).map(|json| &json[..]))?;
        let streams = inputs.flag(InputName::Stream).unwrap_or(sampling.streams);
        let batch = inputs.batch(signature, &sampling)?;
        if streams && (batch.len() > 1 || signature.task != Some(Task::Generate)) {
            return Err(invalid("stream: it takes one input, and a model that generates"));
        }
        let form = Form {
            request_id: id,
            signature,
            wishes: wishes(&outputs, signature)?,
            pinned: Some(model_version).filter(|version| is_pinned(version)),
            has_columns,
            streams,
            choices: sampling.choices(),
            prefixes: inputs.prefixes(signature, streams)?,
            target,
        };
        // A slice would keep the whole message in memory.
        let key = inputs.one(InputName::Key).map(|key| Bytes::copy_from_slice(key));
        let (target, task) = (form.target.name.clone(), signature.task);
        Ok(Question { ask: Ask { target, task, inputs: batch, key, streams, ..Ask::default() }, form })
    }
}

impl Inputs {
    fn read(tensors: Vec<Tensor>, raw: Vec<Bytes>, signature: Signature) -> Result<Inputs, Status> {
        for tensor in &tensors {
            if let Some(parameter) = tensor.parameters.keys().next() {
                return Err(unsupported(&format!("the input {:?}", tensor.name), parameter));
            }
        }
        if !raw.is_empty() && raw.len() != tensors.len() {
            return Err(invalid(format!("{} inputs have {} raw_input_contents", tensors.len(), raw.len())));
        }
        let (mut inputs, mut raw) = (BTreeMap::new(), raw.into_iter());
        for tensor in tensors {
            let name = named("input", &tensor.name, signature.inputs(), InputName::as_str)?;
            let refuse = |problem: String| invalid(format!("{}: {problem}", name.as_str()));
            if inputs.insert(name, tensor.elements(name, raw.next()).map_err(refuse)?).is_some() {
                return Err(refuse("it is given twice".to_owned()));
            }
        }
        Ok(Inputs(inputs))
    }

    fn one(&self, name: InputName) -> Option<&Bytes> {
        self.0.get(&name)?.first()
    }

    fn flag(&self, name: InputName) -> Option<bool> {
        self.one(name).map(|byte| byte[..] != [0])
    }

    fn batch(&self, signature: Signature, sampling: &Sampling) -> Result<Vec<Input>, Status> {
        match (self.0.get(&InputName::Text), self.0.get(&InputName::Value), sampling.fields.keys().next()) {
            (Some(texts), None, _) if texts.len() * sampling.bytes() > MESSAGE_BYTES_MAX => {
                Err(invalid(format!("the parameters, repeated for each input, exceed {MESSAGE_BYTES_MAX} bytes")))
            }
            (Some(texts), None, _) => {
                texts.iter().enumerate().map(|(at, text)| body(at, text, signature, sampling)).collect()
            }
            (None, Some(values), None) => Ok(values.iter().cloned().map(Input::Value).collect()),
            (None, Some(_), Some(name)) => Err(invalid(format!("{name}: a value is sent as it is, so put this in it"))),
            (Some(_), Some(_), _) => Err(invalid("give either text_input or value")),
            (None, None, _) => Err(invalid(format!("the input {} is missing", signature.main_input().as_str()))),
        }
    }

    /// What each input's answers begin with. Like vLLM's backend, a model repeats a prompt unless it streams.
    fn prefixes(&self, signature: Signature, streams: bool) -> Result<Vec<Bytes>, Status> {
        let is_usual = signature.kind == TargetKind::Model && signature.task == Some(Task::Generate) && !streams;
        match (self.flag(InputName::ExcludeInput), self.0.get(&InputName::Text)) {
            (Some(false), texts) if streams || texts.is_none() => {
                Err(invalid("exclude_input_in_output: only a text_input that is not streamed can be repeated"))
            }
            (excludes, Some(texts)) if excludes.map_or(is_usual, |excludes| !excludes) => Ok(texts.clone()),
            _ => Ok(Vec::new()),
        }
    }
}

/// A model continues the text. A pipeline takes it as the user's message, so that its `system` and template apply.
fn body(at: usize, text: &[u8], signature: Signature, sampling: &Sampling) -> Result<Input, Status> {
    let text = str::from_utf8(text).map_err(|_| invalid(format!("text_input: element {at} is not UTF-8")))?;
    let input = match (signature.task, signature.kind) {
        (Some(Task::Generate), TargetKind::Model) => BodyInput::Prompt(text),
        (Some(Task::Generate), TargetKind::Pipeline) => BodyInput::Messages([Message { role: "user", content: text }]),
        _ => BodyInput::Input(text),
    };
    let json = serde_json::to_vec(&Body { input, sampling: &sampling.fields }).expect("its keys are texts");
    Ok(Input::Body(json.into()))
}

fn wishes(requested: &[RequestedOutput], signature: Signature) -> Result<Vec<Wish>, Status> {
    if requested.is_empty() {
        return Ok(signature.usual_outputs().map(|name| Wish { name, top: None }).collect());
    }
    let mut wishes: Vec<Wish> = Vec::new();
    for RequestedOutput { name: given, parameters } in requested {
        let name = named("output", given, signature.outputs(), OutputName::as_str)?;
        if let Some(other) = parameters.keys().find(|key| *key != CLASSIFICATION || name != OutputName::Scores) {
            return Err(unsupported(&format!("the output {given:?}"), other));
        }
        if wishes.iter().any(|wish| wish.name == name) {
            return Err(invalid(format!("{given}: it is asked for twice")));
        }
        let top = parameters::count(parameters, CLASSIFICATION)?.filter(|&top| top > 0);
        wishes.push(Wish { name, top: top.map(|top| top as usize) });
    }
    Ok(wishes)
}

fn named<T: Copy>(
    kind: &str,
    given: &str,
    known: impl Iterator<Item = T> + Clone,
    as_str: fn(T) -> &'static str,
) -> Result<T, Status> {
    known.clone().find(|&name| as_str(name) == given).ok_or_else(|| {
        invalid(format!("this model has no {kind} {given:?}; it has {}", Vec::from_iter(known.map(as_str)).join(", ")))
    })
}
