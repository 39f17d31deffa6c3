//! A pipeline's `prompt`: Jinja over a record. The record's text is only ever data.

use minijinja::machinery::{Instruction, get_compiled_template};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};

use super::{Scope, Sight, bounds};
use crate::manifest::{Format, Suggestion};

const NAME: &str = "prompt";
const STEPS_MAX: u64 = 1_000_000;

pub struct Template(Environment<'static>);

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("{}", describe(.0))]
    Jinja(#[from] minijinja::Error),
    #[error("this sees {seen}, but not {unknown:?}{suggestion}")]
    Variable { seen: String, unknown: String, suggestion: Suggestion },
    #[error("this is worked out before {early:?} is known, and sees only {seen}")]
    TooEarly { seen: String, early: String },
    #[error("there is no {0}; in Jinja, write none")]
    Null(String),
    #[error("this subtracts {0:?}; for a name with a dash in it, write headers['x-name']")]
    Dash(String),
    #[error("there is no {0} {1:?}")]
    Unknown(&'static str, String),
    #[error("value.{0} needs format = \"json\": a text has no fields")]
    FieldOfText(String),
    #[error("this would be the same for every record; write two braces, as in {{{{ value }}}}")]
    SingleBraces,
    #[error("this is an expression, so leave out the {{{{ and }}}} around it")]
    DoubleBraces,
    #[error("an expression has at most {0} bytes")]
    TooLong(usize),
}

impl Template {
    pub fn compile(source: &str, format: Format) -> Result<Template, TemplateError> {
        Template::seeing(Sight::Record, source, format)
    }

    pub fn seeing(sight: Sight, source: &str, format: Format) -> Result<Template, TemplateError> {
        check(source, format, sight).map(Template)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.0.get_template(NAME).is_ok_and(|template| template.undeclared_variables(false).contains(name))
    }

    pub fn render(&self, scope: &Scope) -> Result<String, TemplateError> {
        let mut output = Bounded::default();
        self.0.get_template(NAME)?.render_captured_to(scope.names.clone(), &mut output)?;
        Ok(String::from_utf8(output.0).expect("a template writes whole strings"))
    }
}

pub(super) fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    // Debug information is what lets an error name the field that is missing.
    environment.set_debug(true);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    bounds::equip(&mut environment);
    environment.set_fuel(Some(STEPS_MAX));
    environment.set_formatter(|output, state, value| {
        if value.is_none() {
            let problem = "a null cannot be printed; where one is allowed, add | default(\"\", true)";
            return Err(minijinja::Error::new(ErrorKind::InvalidOperation, problem));
        }
        bounds::check_printing(state, value)?;
        minijinja::escape_formatter(output, state, value)
    });
    environment
}

/// Gives an environment that holds the template.
pub(super) fn check(source: &str, format: Format, sight: Sight) -> Result<Environment<'static>, TemplateError> {
    let mut environment = environment();
    environment.add_template_owned(NAME, bounds::template(source, NAME)?)?;
    let known = |name: &str| sight.sees(name) || environment.globals().any(|(global, _)| global == name);
    let used = environment.get_template(NAME)?.undeclared_variables(false);
    if used.is_empty() && ["{value", "{ value"].iter().any(|mistake| source.contains(mistake)) {
        return Err(TemplateError::SingleBraces);
    }
    if let Some(unknown) = used.into_iter().filter(|name| !known(name)).min() {
        let seen = sight.names().join(", ");
        if sight.precedes(&unknown) {
            return Err(TemplateError::TooEarly { seen, early: unknown });
        } else if ["null", "nil"].contains(&unknown.as_str()) {
            return Err(TemplateError::Null(unknown));
        } else if source.contains(&format!("-{unknown}")) {
            return Err(TemplateError::Dash(unknown));
        }
        let suggestion = Suggestion::among(&unknown, sight.names());
        return Err(TemplateError::Variable { seen, unknown, suggestion });
    }
    check_instructions(&environment, format)?;
    Ok(environment)
}

/// Finds the mistakes that MiniJinja would report only on a record, when it is too late for that record.
fn check_instructions(environment: &Environment, format: Format) -> Result<(), TemplateError> {
    let (template, state) = (environment.get_template(NAME)?, environment.empty_state());
    let compiled = &get_compiled_template(&template).instructions;
    let instructions: Vec<_> = (0..).map_while(|index| compiled.get(index)).collect();
    let rebinds_value = instructions.iter().any(|instruction| matches!(instruction, Instruction::StoreLocal("value")));
    for pair in instructions.windows(2) {
        match pair {
            [_, Instruction::ApplyFilter(name, ..)] if !minijinja::tests::is_filter(&state, name) => {
                return Err(TemplateError::Unknown("filter", name.trim_start_matches(bounds::PREFIX).to_owned()));
            }
            [_, Instruction::PerformTest(name, ..)] if !minijinja::tests::is_test(&state, name) => {
                return Err(TemplateError::Unknown("test", (*name).to_owned()));
            }
            [Instruction::Lookup("value"), Instruction::GetAttr(field)] if format == Format::Text && !rebinds_value => {
                return Err(TemplateError::FieldOfText((*field).to_owned()));
            }
            _ => {}
        }
    }
    Ok(())
}

fn describe(error: &minijinja::Error) -> String {
    match error.kind() {
        ErrorKind::OutOfFuel => format!("it took over {STEPS_MAX} steps"),
        ErrorKind::WriteFailure => format!("it made over {} MiB", bounds::BYTES_MAX >> 20),
        // Its line would be that of the rewritten expression.
        _ => bounds::as_written(error.to_string().trim_end_matches(" (in <expression>:1)")),
    }
}

#[derive(Default)]
pub(super) struct Bounded(pub Vec<u8>);

impl std::io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.0.len() + bytes.len() > bounds::BYTES_MAX {
            return Err(std::io::ErrorKind::QuotaExceeded.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
