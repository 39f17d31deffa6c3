//! How much a filter or a method will make, from its arguments. Those that are not here make at most a few times
//! what they are given. A forecast may be too high, and wrong arguments are left for MiniJinja to name.

use std::borrow::Cow;

use minijinja::{Error, HtmlEscape, State, Value};

use super::weight::{Weight, measure, printed_bytes};
use super::{BYTES_MAX, ESCAPE_GROWTH, ITEMS_MAX, check_bytes, is_escaping};

/// MiniJinja's own price for a list's items.
const SLOTS_PER_STEP: usize = 2;
/// What a list takes besides its items.
const LIST_SLOTS: usize = 3;
/// `batch` reserves this many at most, however few items come.
const RESERVED_SLOTS_MAX: usize = 1024;
/// The longest number that a format's field gives unless it asks for more.
const FIELD_BYTES: usize = 512;

pub struct Call<'a, 'template, 'env> {
    state: &'a State<'template, 'env>,
    /// The subject comes first, and those with names are one map at the end.
    args: &'a [Value],
}

impl<'a, 'template, 'env> Call<'a, 'template, 'env> {
    pub fn new(state: &'a State<'template, 'env>, args: &'a [Value]) -> Self {
        Call { state, args }
    }

    pub fn check_filter(&self, name: &str) -> Result<(), Error> {
        self.check_texts()?;
        let subject = &self.arg(0, "");
        let items = || subject.len().unwrap_or(0);
        match name {
            "e" | "escape" => measure(self.state, format_args!("{}", HtmlEscape(&text(subject)))).map(drop),
            "pprint" => measure(self.state, format_args!("{subject:#?}")).map(drop),
            "replace" => self.check_escaped(self.replaced_bytes()),
            "join" => self.check_escaped(self.joined_bytes(subject, &self.arg(1, "d"))?),
            "format" => {
                let growth = if subject.is_safe() { ESCAPE_GROWTH } else { 1 };
                check_bytes(self.formatted_bytes(Format::of_percent(&text(subject)))?.saturating_mul(growth))
            }
            "indent" => {
                let (text, width) = (text(subject), self.number(1, "width").unwrap_or(4));
                check_bytes(text.split('\n').count().saturating_mul(width).saturating_add(text.len()))
            }
            "tojson" => {
                let indent =
                    if self.arg(1, "indent").is_true() { self.number(1, "indent").unwrap_or(0).max(2) } else { 0 };
                let Weight { text_bytes, indents, .. } = Weight::of(self.state, subject)?;
                // Escapes can make twice this. It refuses nothing that the steps would allow.
                check_bytes((2 * indents + 1).saturating_mul(indent).saturating_add(3 * text_bytes))
            }
            "sort" => match text(&self.arg(usize::MAX, "attribute")).split(',').count() {
                1 => Ok(()),
                keys => {
                    check_bytes(keys.saturating_mul(Weight::of(self.state, subject)?.text_bytes))?;
                    self.charge(items(), keys + LIST_SLOTS)
                }
            },
            "split" | "lines" => self.charge_pieces(name == "lines"),
            "items" => self.charge(items(), LIST_SLOTS),
            "slice" => self.charge(self.number(1, "").unwrap_or(0), LIST_SLOTS + 1),
            "batch" => {
                let size = self.number(1, "").unwrap_or(0).max(1);
                self.charge(1, if self.args.len() > 2 { size } else { size.min(RESERVED_SLOTS_MAX) })?;
                self.charge(items() / size, LIST_SLOTS)
            }
            "zip" => {
                let rows = self.args.iter().filter_map(Value::len).min();
                self.charge(rows.unwrap_or(0), self.args.len() + LIST_SLOTS)
            }
            _ => Ok(()),
        }
    }

    pub fn check_method(&self, name: &str) -> Result<(), Error> {
        self.check_texts()?;
        let subject = &self.args[0];
        match (name, subject.as_str()) {
            ("replace", Some(_)) => check_bytes(self.replaced_bytes()),
            ("join", Some(_)) => check_bytes(self.joined_bytes(&self.arg(1, ""), subject)?),
            ("format", Some(format)) => check_bytes(self.formatted_bytes(Format::of_braces(format))?),
            ("split" | "splitlines", Some(_)) => self.charge_pieces(name == "splitlines"),
            ("items", None) => self.charge(subject.len().unwrap_or(0), LIST_SLOTS),
            _ => Ok(()),
        }
    }

    /// A block or `~` can make a longer one, for as long as the steps last.
    fn check_texts(&self) -> Result<(), Error> {
        self.args.iter().filter_map(Value::as_str).try_for_each(|text| check_bytes(text.len()))
    }

    fn check_escaped(&self, bytes: usize) -> Result<(), Error> {
        check_bytes(bytes.saturating_mul(if is_escaping(self.state) { ESCAPE_GROWTH } else { 1 }))
    }

    fn charge(&self, lists: usize, slots_each: usize) -> Result<(), Error> {
        self.state.consume_fuel((lists.saturating_mul(slots_each) / SLOTS_PER_STEP) as u64)
    }

    fn charge_pieces(&self, by_lines: bool) -> Result<(), Error> {
        let Some(whole) = self.args[0].as_str().filter(|text| text.len() > ITEMS_MAX) else { return Ok(()) };
        let (separator, most) = (self.arg(1, ""), self.number(2, "").unwrap_or(ITEMS_MAX).min(ITEMS_MAX));
        let pieces = match separator.as_str() {
            _ if by_lines => whole.lines().take(ITEMS_MAX).count(),
            Some(separator) => whole.split(separator).take(most).count(),
            None => whole.split_whitespace().take(most).count(),
        };
        self.charge(pieces, SLOTS_PER_STEP)
    }

    fn replaced_bytes(&self) -> usize {
        let args = [0, 1, 2].map(|place| self.arg(place, ""));
        let [whole, old, new] = args.each_ref().map(text);
        let bytes = |matches: usize| matches.saturating_mul(new.len().saturating_sub(old.len())) + whole.len();
        let most = self.number(3, "count").unwrap_or(usize::MAX).min(whole.len() + 1);
        if bytes(most) <= BYTES_MAX / ESCAPE_GROWTH {
            bytes(most)
        } else {
            bytes(whole.matches(&*old).take(most).count())
        }
    }

    fn joined_bytes(&self, items: &Value, separator: &Value) -> Result<usize, Error> {
        let separators = items.len().unwrap_or(0).saturating_sub(1) * printed_bytes(self.state, separator)?;
        Ok(separators + Weight::of(self.state, items)?.text_bytes)
    }

    fn formatted_bytes(&self, format: Format) -> Result<usize, Error> {
        let (mut all, mut largest) = (0, 0);
        for arg in &self.args[1..] {
            let bytes = printed_bytes(self.state, arg)?;
            (all, largest) = (all + bytes, largest.max(bytes));
            check_bytes(all)?;
        }
        // A width counts characters, and its filling may be any.
        let padding = format.widths.saturating_mul(char::MAX.len_utf8());
        Ok(padding.saturating_add(format.fields * FIELD_BYTES + all.max(format.named_fields * largest)))
    }

    /// Undefined if it is not given.
    fn arg(&self, place: usize, name: &str) -> Value {
        let named = || self.args.last().filter(|last| last.is_kwargs())?.get_attr(name).ok();
        let placed = self.args.get(place).filter(|arg| !arg.is_kwargs() && !arg.is_undefined());
        match placed {
            Some(arg) if !arg.is_none() => arg.clone(),
            _ => named().filter(|arg| !arg.is_undefined()).or(placed.cloned()).unwrap_or_default(),
        }
    }

    fn number(&self, place: usize, name: &str) -> Option<usize> {
        self.arg(place, name).try_into().ok()
    }
}

/// What a format may ask for. Its plain text can be mistaken for fields, but no field is missed.
struct Format {
    fields: usize,
    /// Those that choose their argument, and so can all choose the largest.
    named_fields: usize,
    /// The sum of the widths and precisions.
    widths: usize,
}

impl Format {
    fn of_percent(format: &str) -> Format {
        let named_fields = format.matches("%(").count();
        let specs = format.split(|it| it == '%' || it == ')' && named_fields > 0).skip(1);
        let numbers =
            specs.filter_map(|spec| spec.split(|it| !matches!(it, '0'..='9' | '.' | '#' | '-' | '+' | ' ')).next());
        Format { fields: format.matches('%').count(), named_fields, widths: sum_of_numbers(numbers) }
    }

    fn of_braces(format: &str) -> Format {
        let fields = format.split('{').skip(1);
        let specs =
            format.rsplit('}').skip(1).map(|spec| spec.trim_end_matches(|it: char| it.is_alphabetic() || it == '%'));
        let numbers = specs.filter_map(|spec| spec.rsplit(|it| !matches!(it, '0'..='9' | '.' | ',' | '_')).next());
        let named_fields = fields.clone().filter(|field| !field.starts_with(['}', ':'])).count();
        Format { fields: fields.count(), named_fields, widths: sum_of_numbers(numbers) }
    }
}

fn sum_of_numbers<'a>(texts: impl Iterator<Item = &'a str>) -> usize {
    let numbers =
        texts.flat_map(|text| text.split(|it: char| !it.is_ascii_digit())).filter(|digits| !digits.is_empty());
    numbers.map(|digits| digits.parse().unwrap_or(usize::MAX)).fold(0, usize::saturating_add)
}

fn text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::from)
}
