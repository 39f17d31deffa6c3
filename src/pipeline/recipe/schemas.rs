//! Which schema a record's answer must fit, and whether it does.
//!
//! Constrained decoding is not taken on trust: an answer may have been cut, and a server may ignore the format.

use std::collections::VecDeque;
use std::sync::Arc;

use fatwood_engine::{FinishReason, JsonSchema, Output, ResponseFormat};
use jsonschema::{PatternOptions, Validator};
use parking_lot::Mutex;
use serde_json::Value;

use super::keywords;
use crate::manifest::OutputSchema;
use crate::pipeline::failure::{Failure, FailureKind};
use crate::record::RequestBody;

const KEPT_MAX: usize = 16;
/// For each pattern's automaton, and as much again for its cache. The default is 10 MiB.
const PATTERN_BYTES_MAX: usize = 512 << 10;

#[derive(Default)]
pub struct Schemas {
    /// The pipeline's `output_schema`, and whether it is that of an object.
    own: Option<(JsonSchema, bool)>,
    /// The newest is first.
    validators: Mutex<VecDeque<(JsonSchema, Arc<Validator>)>>,
}

impl Schemas {
    pub fn new(own: Option<&OutputSchema>) -> Result<Schemas, String> {
        let Some(schema) = own.map(OutputSchema::checked).transpose()? else { return Ok(Schemas::default()) };
        let schemas = Schemas::default();
        schemas.validator(&schema)?;
        schema.check_support().map_err(|error| error.to_string())?;
        let document = schema.to_value();
        keywords::check(&document)?;
        let is_object = document["type"] == "object";
        Ok(Schemas { own: Some((schema, is_object)), ..schemas })
    }

    /// The pipeline's schema is a promise to its readers, so a record may only ask for what that already gives.
    pub fn impose(&self, body: &mut RequestBody) -> Result<(), Failure> {
        if self.own.is_some() && body.tools.as_ref().is_some_and(|tools| tools.callable().next().is_some()) {
            let problem = "tools: a call would not fit the pipeline's output_schema; leave them out";
            return Err(Failure::new(FailureKind::Request, problem));
        }
        body.response_format = self.choose(body.response_format.take())?;
        Ok(())
    }

    fn choose(&self, asked: Option<ResponseFormat>) -> Result<Option<ResponseFormat>, Failure> {
        let Some((own, is_object)) = &self.own else {
            asked.as_ref().map(|format| self.validator(format.schema())).transpose().map_err(refuse)?;
            return Ok(asked);
        };
        match asked {
            Some(format) if format.schema() == own => Ok(Some(format)),
            Some(ResponseFormat::JsonObject) if *is_object => Ok(Some(own.clone().into())),
            Some(_) => Err(refuse("it differs from the pipeline's output_schema; leave it out".to_owned())),
            None => Ok(Some(own.clone().into())),
        }
    }

    /// The answer as JSON. Where a field of the request has cut it, the failure begins with that field.
    pub fn check(&self, format: &ResponseFormat, output: &Output) -> Result<Value, Failure> {
        let fail = |problem: String| Failure::new(FailureKind::Schema, problem);
        // A number that was cut would still parse.
        let Output::Text { text, finish_reason: FinishReason::Stop, .. } = output else {
            return Err(fail("max_tokens or the end of the context cut the answer before its JSON ended".into()));
        };
        let json = serde_json::from_str(text).map_err(|error| match error.is_eof() {
            true => fail("stop: the answer ended before its JSON did; a stop string may have cut it".into()),
            false => fail(format!("the answer is not JSON: {error}")),
        })?;
        // The value is left out: no guard has seen it.
        if let Err(error) = self.validator(format.schema()).map_err(refuse)?.validate(&json) {
            let place = error.instance_path();
            return Err(fail(format!("the answer does not fit the schema at \"{place}\": {}", error.masked())));
        }
        Ok(json)
    }

    fn validator(&self, schema: &JsonSchema) -> Result<Arc<Validator>, String> {
        if let Some((_, validator)) = self.validators.lock().iter().find(|(known, _)| known == schema) {
            return Ok(validator.clone());
        }
        // Patterns that cannot backtrack take time in proportion to the answer.
        let patterns = PatternOptions::regex().size_limit(PATTERN_BYTES_MAX).dfa_size_limit(PATTERN_BYTES_MAX);
        let options = jsonschema::options().offline().should_validate_formats(true);
        let built = options.with_pattern_options(patterns).build(&schema.to_value());
        let invalid = |error: jsonschema::ValidationError| {
            format!("the schema is not valid at \"{}\": {error}", error.instance_path())
        };
        let validator = Arc::new(built.map_err(invalid)?);
        let mut validators = self.validators.lock();
        // Another record may have built the same meanwhile.
        validators.retain(|(known, _)| known != schema);
        validators.push_front((schema.clone(), validator.clone()));
        validators.truncate(KEPT_MAX);
        Ok(validator)
    }
}

fn refuse(problem: String) -> Failure {
    Failure::new(FailureKind::Request, format!("response_format: {problem}"))
}
