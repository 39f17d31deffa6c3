//! Keeps a template's or an expression's memory within a bound, whatever it says.
//!
//! MiniJinja charges a step for each 64 bytes that a run makes, but mostly once they are made. And one cheap value can
//! stand for gigabytes, since lists repeat lazily and share their items. So the source is `rewritten` to call the
//! functions here, which keep two rules:
//!
//! 1. Every list or map that is made has a `weight` within the limits, each item counting as often as it occurs.
//!    Whatever prints, copies or drops one therefore does a bounded amount of work.
//! 2. What can give far more than it is given has a `forecast`, and is refused before it runs.

mod forecast;
mod rewritten;
#[cfg(test)]
mod tests;
mod weight;

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};
use minijinja_contrib::pycompat;

use self::forecast::Call;
pub use self::rewritten::{as_written, expression, template};
use self::weight::{Weight, printed_bytes};

pub const BYTES_MAX: usize = 16 << 20;
const ITEMS_MAX: usize = 1_000_000;
/// Looping over a namespace copies its names, and costs no steps for that.
const NAMESPACE_NAME_BYTES_MAX: usize = 16 << 10;
/// As in `\u003c` for `<`.
const ESCAPE_GROWTH: usize = 6;

/// Begins each name that a rewritten source uses. Users' sources cannot have it, so they can redefine none.
pub const PREFIX: &str = "_fatwood_held_";

/// These make no text and no list. Any other filter is unknown to a rewritten source unless it is listed below.
const LOOKING_FILTERS: &str = "abs attr bool count d default first float int last length max min round \
    _ordered _required";
const MAKING_FILTERS: &str = "batch capitalize chain dictsort e escape format groupby indent items join lines list \
    lower map pprint reject rejectattr replace reverse safe select selectattr slice sort split string sum title tojson \
    trim unique upper zip";

/// Adds what a rewritten source uses.
pub fn equip(environment: &mut Environment<'static>) {
    for name in MAKING_FILTERS.split_whitespace() {
        let guarded = move |state: &mut State, args: Rest<ValueOrKwargs>| filter(state, name, args.into_values());
        environment.add_filter(format!("{PREFIX}{name}"), guarded);
    }
    for name in ["debug", "dict", "namespace"] {
        let (_, plain) = environment.globals().find(|(global, _)| *global == name).expect("it is built in");
        environment.add_function(name, move |state: &mut State, args: Rest<ValueOrKwargs>| {
            function(state, name, &plain, &args.into_values())
        });
    }
    environment.add_function(format!("{PREFIX}hold"), hold);
    environment.add_function(format!("{PREFIX}times"), times);
    environment.add_function(format!("{PREFIX}fits"), fits);
    environment.set_unknown_method_callback(method);
}

/// For a value that is about to be written, perhaps into a variable.
pub fn check_printing(state: &State, value: &Value) -> Result<(), Error> {
    if is_escaping(state) { check_bytes(ESCAPE_GROWTH * printed_bytes(state, value)?) } else { Ok(()) }
}

fn filter(state: &mut State, name: &str, mut args: Vec<Value>) -> Result<Value, Error> {
    Call::new(state, &args).check_filter(name)?;
    if name == "map"
        && let Some(inner) = args.get_mut(1)
        && let Some(guarded) = inner.as_str().filter(|it| !only_looks(it))
    {
        *inner = format!("{PREFIX}{guarded}").into();
    }
    let made = state.apply_filter(name, &args)?;
    hold(state, if name == "chain" { gather(&made)? } else { made })
}

fn method(state: &mut State, subject: &Value, name: &str, args: &[Value]) -> Result<Value, Error> {
    if name.starts_with(PREFIX) {
        return hold(state, subject.clone());
    }
    let all = Vec::from_iter([subject].into_iter().chain(args).cloned());
    Call::new(state, &all).check_method(name)?;
    let made = pycompat::unknown_method_callback(state, subject, name, args)?;
    if name == "get" { Ok(made) } else { hold(state, made) }
}

fn function(state: &mut State, name: &str, plain: &Value, args: &[Value]) -> Result<Value, Error> {
    match (name, args) {
        ("debug", []) => _ = weight::measure(state, format_args!("{state:#?}"))?,
        ("debug", _) => _ = weight::measure(state, format_args!("{args:#?}"))?,
        ("namespace", [fields]) => {
            let names = fields.try_iter()?.map(|name| name.as_str().map_or(0, str::len) + 1);
            if names.take(NAMESPACE_NAME_BYTES_MAX + 1).sum::<usize>() > NAMESPACE_NAME_BYTES_MAX {
                return Err(refusal(format!("a namespace's names have at most {NAMESPACE_NAME_BYTES_MAX} bytes")));
            }
        }
        _ => {}
    }
    let made = plain.call(state, args)?;
    hold(state, made)
}

/// Passes on a value that is within the limits.
fn hold(state: &State, value: Value) -> Result<Value, Error> {
    let value = if value.kind() == ValueKind::Iterable { gather(&value)? } else { value };
    if Weight::of(state, &value)?.printed_bytes_max() > BYTES_MAX {
        printed_bytes(state, &value)?;
    }
    Ok(value)
}

/// A lazy value hides what it is made from, which could be a chain of any length.
fn gather(lazy: &Value) -> Result<Value, Error> {
    let items = lazy.try_iter()?.take(ITEMS_MAX + 1);
    Ok(match lazy.kind() {
        ValueKind::Map => Value::from_pairs(items.map(|key| (key.clone(), lazy.get_item(&key).unwrap_or_default()))),
        _ => Value::from(Vec::from_iter(items)),
    })
}

fn times(state: &mut State, left: Value, right: Value) -> Result<Value, Error> {
    static PLAIN: LazyLock<Environment> = LazyLock::new(Environment::empty);
    static PRODUCT: LazyLock<minijinja::Expression> =
        LazyLock::new(|| PLAIN.compile_expression("left * right").expect("it is an expression"));
    for (repeated, count) in [(&left, &right), (&right, &left)] {
        if repeated.is_undefined() {
            // Its error names the field.
            state.apply_filter("string", std::slice::from_ref(repeated))?;
        }
        let (size, limit) = match repeated.as_str() {
            Some(text) => (text.len(), BYTES_MAX),
            None => (repeated.len().unwrap_or(0), ITEMS_MAX),
        };
        if size.saturating_mul(count.as_usize().unwrap_or(0)) > limit {
            return Err(too_large());
        }
    }
    // Without the place in `PRODUCT`, so that it gets the one in the user's source.
    let product = PRODUCT.eval(Value::from_pairs([("left", left), ("right", right)]));
    hold(state, product.map_err(|error| refusal(error.detail().unwrap_or_default().to_owned()))?)
}

/// Whether these namespaces may be given `value`. Each then holds at most twice the limits.
fn fits(state: &State, value: Value, namespaces: Rest<Value>) -> Result<bool, Error> {
    hold(state, Value::from(vec![value]))?;
    namespaces.iter().try_for_each(|namespace| hold(state, namespace.clone()).map(drop))?;
    Ok(true)
}

fn only_looks(filter: &str) -> bool {
    LOOKING_FILTERS.split(' ').any(|name| name == filter)
}

fn is_escaping(state: &State) -> bool {
    !matches!(state.auto_escape(), AutoEscape::None)
}

fn check_bytes(bytes: usize) -> Result<(), Error> {
    if bytes > BYTES_MAX { Err(too_large()) } else { Ok(()) }
}

fn too_large() -> Error {
    ErrorKind::WriteFailure.into()
}

fn refusal(problem: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, problem)
}
