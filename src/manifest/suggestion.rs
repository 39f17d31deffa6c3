//! The "did you mean" that ends an error about an unknown name.

use std::fmt;

/// Displays as `; did you mean "chat"?`, or as nothing when no known name is close.
#[derive(Clone, Debug, PartialEq)]
pub struct Suggestion(Option<String>);

impl Suggestion {
    pub fn among<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Suggestion {
        let given = given.to_lowercase();
        let edits_max = given.len().div_ceil(3);
        let nearest = known
            .into_iter()
            .filter(|name| name.len().abs_diff(given.len()) <= edits_max)
            .map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name))
            .min();
        Suggestion(nearest.filter(|&(edits, _)| edits <= edits_max).map(|(_, name)| name.to_owned()))
    }

    pub fn is_some(&self) -> bool {
        self.0.is_some()
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |name| write!(f, "; did you mean {name:?}?"))
    }
}
