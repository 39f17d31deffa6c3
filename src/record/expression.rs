//! A pipeline's `filter`, `value`, `tenant`, `reject` and routes: one Jinja expression each.

use std::sync::LazyLock;

use minijinja::{Environment, ErrorKind, Value};

use super::template::{Bounded, check, environment};
use super::{Scope, Sight, TemplateError};
use crate::manifest::Format;

static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(environment);

pub struct Expression(minijinja::Expression<'static, 'static>);

impl Expression {
    pub fn compile(source: &str, format: Format, sight: Sight) -> Result<Expression, TemplateError> {
        let compiled = ENVIRONMENT.compile_expression_owned(source.to_owned())?;
        check(&format!("{{{{ {source} }}}}"), format, sight)?;
        Ok(Expression(compiled))
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, TemplateError> {
        Ok(self.defined(scope)?.is_true())
    }

    /// `None` if it is null or missing.
    pub fn text(&self, scope: &Scope) -> Result<Option<String>, TemplateError> {
        let value = self.0.eval(scope.0.clone())?;
        Ok((!value.is_undefined() && !value.is_none()).then(|| value.to_string()))
    }

    pub fn json(&self, scope: &Scope) -> Result<Vec<u8>, TemplateError> {
        let mut output = Bounded::default();
        serde_json::to_writer(&mut output, &self.defined(scope)?).map_err(|error| match error.is_io() {
            true => minijinja::Error::from(ErrorKind::WriteFailure),
            false => minijinja::Error::new(ErrorKind::BadSerialization, error.to_string()),
        })?;
        Ok(output.0)
    }

    fn defined(&self, scope: &Scope) -> Result<Value, minijinja::Error> {
        let value = self.0.eval(scope.0.clone())?;
        if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) }
    }
}
