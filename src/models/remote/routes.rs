//! Which route a probe must get through. Many servers either chat or complete, so the requests say which matters.

#[derive(Default)]
pub struct Routes {
    answered: Option<&'static str>,
    failed: Option<&'static str>,
}

impl Routes {
    pub fn handle_answer(&mut self, route: &'static str) {
        self.answered = Some(route);
    }

    pub fn handle_failure(&mut self, route: &'static str) {
        self.failed = Some(route);
    }

    /// That of the last failure, unless the last answer came by another: a stray request for a route that the server
    /// does not have must not stop those that it can answer.
    pub fn in_doubt(&self) -> Option<&'static str> {
        self.failed.filter(|&failed| self.answered.is_none_or(|answered| answered == failed))
    }
}
