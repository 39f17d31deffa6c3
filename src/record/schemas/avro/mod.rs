//! Avro's types, in a flat list so that neither a cycle nor a long chain of names needs a deep stack.
//!
//! `apache-avro` expands nested defaults without a bound as it parses, so only the tests use it, as a second opinion.

mod compare;
mod decode;
mod defaults;
mod outline;
mod parse;
mod text;

use std::collections::{BTreeSet, HashMap};
use std::mem::discriminant;
use std::ops::Index;

pub use self::compare::compare;
pub use self::outline::is_written_out;
pub use self::text::normalize;

#[derive(Default)]
pub struct Avro {
    types: Vec<Type>,
    root: TypeId,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct TypeId(usize);

struct Type {
    shape: Shape,
    name: Option<Box<Name>>,
    logical: Option<Logical>,
}

enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Box<Enum>),
    Array(TypeId),
    Map(TypeId),
    /// No branch is a union.
    Union(Vec<TypeId>),
    Record(Box<Record>),
}

struct Name {
    full: String,
    /// Full names.
    aliases: BTreeSet<String>,
}

#[derive(Clone, Copy)]
enum Logical {
    Decimal { scale: i64 },
    Uuid,
    Date,
    Time { unit_nanos: i128 },
    Timestamp { unit_nanos: i128, zone: &'static str },
    Duration,
}

struct Enum {
    symbols: Vec<String>,
    places: HashMap<String, usize>,
    has_default: bool,
}

#[derive(Default)]
struct Record {
    fields: Vec<Field>,
    places: HashMap<String, usize>,
}

struct Field {
    name: String,
    aliases: Vec<String>,
    of: TypeId,
    /// Encoded, so that it is read as any value is.
    default: Option<Vec<u8>>,
}

impl Avro {
    /// The type or branch of `wanted`, one of this schema's, that reads `written`, which is no union.
    fn counterpart(&self, wanted: TypeId, written: &Type) -> Option<TypeId> {
        let branches = self.branches(&wanted);
        let find = |fits: fn(&Type, &Type) -> bool| branches.iter().copied().find(|&it| fits(&self[it], written));
        find(Type::is_like).or_else(|| find(Type::reads))
    }

    /// A type that is no union is its own only branch.
    fn branches<'a>(&'a self, id: &'a TypeId) -> &'a [TypeId] {
        if let Shape::Union(branches) = &self[*id].shape { branches } else { std::slice::from_ref(id) }
    }
}

impl Index<TypeId> for Avro {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }
}

impl Type {
    /// Its full name, or else what kind of type it is.
    fn title(&self) -> &str {
        self.name.as_ref().map_or(self.shape.word(), |name| &name.full)
    }

    fn is_like(&self, other: &Type) -> bool {
        discriminant(&self.shape) == discriminant(&other.shape) && self.title() == other.title()
    }

    /// Without a look at what is inside the two.
    fn reads(&self, written: &Type) -> bool {
        use Shape::{Bytes, Double, Float, Int, Long, String};
        let is_promoted = matches!(
            (&written.shape, &self.shape),
            (Int, Long) | (Int | Long, Float) | (Int | Long | Float, Double) | (String, Bytes) | (Bytes, String)
        );
        let answers_to = |(own, theirs): (&Name, &Name)| {
            split_name(&own.full).1 == split_name(&theirs.full).1 || own.aliases.contains(&theirs.full)
        };
        let names = self.name.as_deref().zip(written.name.as_deref());
        is_promoted || discriminant(&self.shape) == discriminant(&written.shape) && names.is_none_or(answers_to)
    }
}

impl Shape {
    fn word(&self) -> &'static str {
        match self {
            Shape::Null => "null",
            Shape::Boolean => "boolean",
            Shape::Int => "int",
            Shape::Long => "long",
            Shape::Float => "float",
            Shape::Double => "double",
            Shape::Bytes => "bytes",
            Shape::String => "string",
            Shape::Fixed(_) => "fixed",
            Shape::Enum(_) => "enum",
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            Shape::Union(_) => "union",
            Shape::Record(_) => "record",
        }
    }
}

impl Record {
    /// The place in `written` of the field that fills `field`, one of this record's.
    fn source(&self, field: &Field, written: &Record) -> Option<usize> {
        let former = field.aliases.iter().filter(|alias| !self.places.contains_key(*alias));
        [&field.name].into_iter().chain(former).find_map(|name| written.places.get(name).copied())
    }
}

/// Into its namespace and the rest.
fn split_name(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}
