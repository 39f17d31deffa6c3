//! The files that serializers import without registering them: Google's common types, and Confluent's.

use prost_reflect::prost_types::FileDescriptorProto;
use protox::file::{FileResolver, GoogleFileResolver};

/// Each has its path, and its declarations.
const FILES: &str = include_str!("built_in.txt");

pub fn may_have(path: &str) -> bool {
    path.starts_with("google/") || path.starts_with("confluent/")
}

/// One of `google/protobuf/`. No reference takes the place of these, since their values have forms of their own.
pub fn standard(path: &str) -> Option<FileDescriptorProto> {
    GoogleFileResolver::new().open_file(path).ok().map(Into::into)
}

pub fn text(path: &str) -> Option<String> {
    let mut files = FILES.split("== ").filter_map(|file| file.split_once('\n'));
    files.find(|(known, _)| *known == path).map(|(_, declarations)| format!("syntax = \"proto3\";\n{declarations}"))
}

#[cfg(test)]
#[test]
fn every_one_compiles() {
    let paths = FILES.lines().filter_map(|line| line.strip_prefix("== "));
    let imports = String::from_iter(paths.map(|path| format!("import \"{path}\";")));
    let (schema, _) = super::Protobuf::compile(&imports, &[]).unwrap();
    assert_eq!(schema.0.dependencies().len(), 21);
}
