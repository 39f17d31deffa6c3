//! How large a value would be if nothing in it were shared. Measuring stops at the limits, and costs steps.

use std::fmt::{self, Write};

use minijinja::value::{DynObject, ObjectRepr};
use minijinja::{Error, State, Value};

use super::{BYTES_MAX, ESCAPE_GROWTH, ITEMS_MAX, check_bytes, refusal, too_large};

/// Printing, comparing and dropping a value all recurse. A record's JSON may have 127 levels.
const DEPTH_MAX: usize = 160;
/// The longest integer, or a function's name, with what stands between two items.
const ITEM_BYTES_MAX: usize = 128;
const ITEMS_PER_STEP: usize = 64;
const BYTES_PER_STEP: usize = 256;

#[derive(Default)]
pub struct Weight {
    pub text_bytes: usize,
    /// At any depth. A map's entry is one.
    pub items: usize,
    /// The sum of the items' depths, which is how often they would be indented.
    pub indents: usize,
}

impl Weight {
    pub fn of(state: &State, value: &Value) -> Result<Weight, Error> {
        let mut weight = Weight::default();
        weight.add(value, 0)?;
        state.consume_fuel((weight.items / ITEMS_PER_STEP) as u64)?;
        Ok(weight)
    }

    pub fn printed_bytes_max(&self) -> usize {
        ESCAPE_GROWTH * self.text_bytes + ITEM_BYTES_MAX * self.items
    }

    fn add(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if let Some(object) = value.as_object() {
            return self.add_object(object, depth);
        } else if let Some(text) = value.as_str() {
            self.text_bytes += text.len();
        } else if value.is_number() && !value.is_integer() {
            // Alone, `1e300` is printed with all its zeros.
            let zeros = f64::try_from(value.clone())?.abs().log10().abs();
            self.text_bytes += if zeros.is_finite() { zeros as usize } else { 0 };
        }
        check_bytes(self.text_bytes)
    }

    fn add_object(&mut self, object: &DynObject, depth: usize) -> Result<(), Error> {
        if depth > DEPTH_MAX {
            return Err(refusal(format!("it made a value that is nested over {DEPTH_MAX} levels deep")));
        }
        if object.repr() != ObjectRepr::Map {
            return object.try_iter().into_iter().flatten().try_for_each(|item| self.add_item(&item, depth + 1));
        }
        // These change after they are weighed, and one that held itself would never be freed.
        if depth > 0 && ["::Namespace", "::Loop"].iter().any(|name| object.type_name().ends_with(name)) {
            return Err(refusal("a namespace or a loop cannot be put into a list, a map or a namespace".to_owned()));
        }
        for (key, item) in object.try_iter_pairs().into_iter().flatten() {
            self.add(&key, depth + 1)?;
            self.add_item(&item, depth + 1)?;
        }
        Ok(())
    }

    fn add_item(&mut self, item: &Value, depth: usize) -> Result<(), Error> {
        self.items += 1;
        self.indents += depth;
        if self.items > ITEMS_MAX { Err(too_large()) } else { self.add(item, depth) }
    }
}

pub fn printed_bytes(state: &State, value: &Value) -> Result<usize, Error> {
    match value.as_str() {
        Some(text) => check_bytes(text.len()).map(|()| text.len()),
        None => measure(state, format_args!("{value}")),
    }
}

/// The length of a text, without making it.
pub fn measure(state: &State, text: fmt::Arguments) -> Result<usize, Error> {
    let mut ruler = Ruler(0);
    ruler.write_fmt(text).map_err(|_| too_large())?;
    state.consume_fuel((ruler.0 / BYTES_PER_STEP) as u64)?;
    Ok(ruler.0)
}

struct Ruler(usize);

impl Write for Ruler {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text.len();
        if self.0 > BYTES_MAX { Err(fmt::Error) } else { Ok(()) }
    }
}
