//! Where one answer stands in its grammar. It follows the answer's tokens, and so outlives preemption.

use std::sync::Arc;

use llguidance::Matcher;
use llguidance::toktrie::SimpleVob;

use super::Grammar;
use super::grammar::{Lane, reason};
use crate::response::ModelError;
use crate::types::TokenId;

pub struct Cursor {
    grammar: Arc<Grammar>,
    lane: Lane,
    parser: Matcher,
    shares_lexer: bool,
    tokens: Vec<u32>,
    state: State,
    /// The tokens that may come next, once they have been worked out.
    allowed: Option<SimpleVob>,
}

enum State {
    Open,
    Whole,
    Failed(String),
}

impl Cursor {
    pub(super) fn new(grammar: Arc<Grammar>, lane: Lane) -> Self {
        let parser = grammar.shared_parser(lane);
        Self { grammar, lane, parser, shares_lexer: true, tokens: Vec::new(), state: State::Open, allowed: None }
    }

    pub(super) fn lane(&self) -> Lane {
        self.lane
    }

    /// Moves past the answer's token at `index`, unless it has already.
    pub fn advance(&mut self, index: usize, token: TokenId, is_end_token: bool) {
        if index < self.tokens.len() || !matches!(self.state, State::Open) {
            return;
        }
        // A backend that drew anything else must not have its answer taken for a constrained one.
        if !self.allowed.take().is_some_and(|allowed| allowed.is_allowed(token.0)) {
            self.state = State::Failed("the model drew a token that was ruled out".into());
        } else if is_end_token {
            self.state = State::Whole;
        } else if self.attempt(|parser| parser.consume_token(token.0).map_err(reason)).is_some() {
            self.tokens.push(token.0);
            if self.parser.is_stopped() {
                self.state = State::Whole;
            }
        }
    }

    /// Works out [`Cursor::allowed`].
    pub(super) fn look_ahead(&mut self) {
        if self.allowed.is_none() && matches!(self.state, State::Open) {
            self.allowed = self.attempt(|parser| parser.compute_mask().map_err(reason));
        }
    }

    /// A bit for each token. `None` if the answer is over, so that whatever is drawn next will be ignored.
    pub fn allowed(&self) -> Option<&[u32]> {
        self.allowed.as_ref().map(SimpleVob::as_slice)
    }

    /// Whether the JSON is complete and nothing can follow it.
    pub fn is_whole(&self) -> Result<bool, ModelError> {
        match &self.state {
            State::Failed(reason) => Err(ModelError::Constraint(reason.clone())),
            state => Ok(matches!(state, State::Whole)),
        }
    }

    /// Other answers may have filled the shared lexer, so only a failure with one of its own counts against this one.
    fn attempt<T>(&mut self, work: impl Fn(&mut Matcher) -> Result<T, String>) -> Option<T> {
        let mut outcome = work(&mut self.parser);
        if outcome.is_err() && std::mem::take(&mut self.shares_lexer) {
            self.parser = self.grammar.own_parser(self.lane);
            outcome = self.parser.consume_tokens(&self.tokens).map_err(reason).and_then(|()| work(&mut self.parser));
        }
        outcome.map_err(|reason| self.state = State::Failed(reason)).ok()
    }
}

#[cfg(test)]
impl Cursor {
    pub fn break_lexer(&self) {
        self.parser.clone().test_trigger_lexer_error().unwrap_err();
    }
}
