//! Finds what a `$ref` names, among a schema and its references.

use std::collections::HashMap;

use serde_json::Value;

/// A value, and the document that it is in.
pub type Spot<'a> = (usize, &'a Value);

pub struct Documents<'a> {
    roots: Vec<Spot<'a>>,
    /// By a reference's name, and by `$id`.
    addresses: HashMap<&'a str, Spot<'a>>,
    /// By the last part of those, unless two share it.
    files: HashMap<&'a str, Option<Spot<'a>>>,
    anchors: HashMap<(usize, &'a str), Spot<'a>>,
}

impl<'a> Documents<'a> {
    pub fn new(named: &'a [(&'a str, Value)]) -> Documents<'a> {
        let roots = Vec::from_iter(named.iter().map(|(_, json)| json).enumerate());
        let (mut addresses, mut anchors, mut due) = (HashMap::new(), HashMap::new(), roots.clone());
        while let Some(spot @ (document, json)) = due.pop() {
            for key in ["$id", "id", "$anchor"] {
                let Some(name) = json.get(key).and_then(Value::as_str) else { continue };
                match name.strip_prefix('#').or(Some(name).filter(|_| key == "$anchor")) {
                    Some(anchor) => anchors.insert((document, anchor), spot),
                    None => addresses.insert(name.trim_end_matches('#'), spot),
                };
            }
            let (items, members) = (json.as_array().into_iter().flatten(), json.as_object().into_iter().flatten());
            due.extend(items.chain(members.map(|(_, it)| it)).map(|inner| (document, inner)));
        }
        addresses.extend(named.iter().zip(&roots).map(|((name, _), root)| (name.trim_end_matches('#'), *root)));
        let mut files = HashMap::new();
        for (address, &spot) in &addresses {
            let known = files.entry(file(address)).or_insert(Some(spot));
            known.take_if(|known| !std::ptr::eq(known.1, spot.1));
        }
        Documents { roots, addresses, files, anchors }
    }

    pub fn find(&self, from: usize, reference: &str) -> Option<Spot<'a>> {
        // A reference may be named by the whole `$ref`, and is the document all the same.
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let (document, base) = match address {
            "" => self.roots[from],
            _ => {
                let exact = self.addresses.get(address).or_else(|| self.addresses.get(reference));
                exact.copied().or_else(|| *self.files.get(file(address)).filter(|_| !address.contains(':'))?)?
            }
        };
        if fragment.is_empty() || fragment.starts_with('/') {
            return base.pointer(&unescape(fragment)?).map(|json| (document, json));
        }
        let anchors: &HashMap<(usize, &str), Spot<'a>> = &self.anchors;
        anchors.get(&(document, fragment)).copied()
    }
}

fn file(address: &str) -> &str {
    address.rsplit('/').next().unwrap_or(address)
}

fn unescape(fragment: &str) -> Option<String> {
    let mut pieces = fragment.split('%');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(code, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}
