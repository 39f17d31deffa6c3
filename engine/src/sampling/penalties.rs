//! What is added to the logits before a token is drawn: a caller's biases, and penalties for repetition.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::request::RequestError;
use crate::types::TokenId;

const PENALTY_MAX: f64 = 2.0;
const BIAS_MAX: f64 = 100.0;
const BIASES_MAX: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Penalties {
    /// Taken off a token's logit for each time that the answer has it.
    #[serde(skip_serializing_if = "is_zero")]
    pub frequency_penalty: f64,
    /// Taken off once.
    #[serde(skip_serializing_if = "is_zero")]
    pub presence_penalty: f64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub logit_bias: BTreeMap<TokenId, f64>,
}

/// Follows one answer's tokens.
pub struct Tally {
    penalties: Penalties,
    counts: BTreeMap<TokenId, u32>,
    counted: usize,
}

fn is_zero(penalty: &f64) -> bool {
    *penalty == 0.0
}

impl Penalties {
    pub(super) fn check(&self) -> Result<(), RequestError> {
        if self.logit_bias.len() > BIASES_MAX {
            let value = format!("{} tokens", self.logit_bias.len());
            return Err(RequestError::out_of_range("logit_bias", value, format!("at most {BIASES_MAX}")));
        }
        let penalties = [("frequency_penalty", self.frequency_penalty), ("presence_penalty", self.presence_penalty)];
        let biases = self.logit_bias.values().map(|&bias| ("logit_bias", bias, BIAS_MAX));
        let mut all = penalties.into_iter().map(|(field, value)| (field, value, PENALTY_MAX)).chain(biases);
        all.find(|&(_, value, max)| !(-max..=max).contains(&value)).map_or(Ok(()), |(field, value, max)| {
            Err(RequestError::out_of_range(field, format!("{value:?}"), format!("from -{max} to {max}")))
        })
    }
}

impl Tally {
    /// `None` if the logits are to stay as they are.
    pub fn new(penalties: Penalties) -> Option<Self> {
        (penalties != Penalties::default()).then(|| Self { penalties, counts: BTreeMap::new(), counted: 0 })
    }

    /// Counts the answer's token at `index`, unless it has already.
    pub fn count(&mut self, index: usize, token: TokenId) {
        if index == self.counted {
            *self.counts.entry(token).or_default() += 1;
            self.counted += 1;
        }
    }

    /// What to add to the logits of the next token.
    pub fn shifts(&self) -> BTreeMap<TokenId, f32> {
        let Penalties { frequency_penalty, presence_penalty, logit_bias } = &self.penalties;
        let mut shifts = logit_bias.clone();
        for (&token, &count) in &self.counts {
            *shifts.entry(token).or_default() -= presence_penalty + frequency_penalty * f64::from(count);
        }
        shifts.into_iter().map(|(token, shift)| (token, shift as f32)).collect()
    }
}
