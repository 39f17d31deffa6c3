//! Model folders with small tokenizers and no weights.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::types::TokenId;

pub const START: TokenId = TokenId(257);
pub const END: TokenId = TokenId(258);
pub const CHAT_TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}{{ message.role }}\n\
    {{ message.content }}<|end|>{% endfor %}{% if add_generation_prompt %}assistant\n{% endif %}";

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    folder
}

pub fn chat_model(template: &str) -> TempDir {
    let config = json!({"chat_template": template, "bos_token": {"content": "<|start|>"}});
    folder(&[("tokenizer.json", &byte_tokenizer().to_string()), ("tokenizer_config.json", &config.to_string())])
}

/// `[CLS]` is 1, `[SEP]` 2, and `good` 3.
pub fn word_piece_model() -> TempDir {
    folder(&[("vocab.txt", "[UNK]\n[CLS]\n[SEP]\ngood\n##ness\n[\n]\nsep\n!\n")])
}

/// Each byte is the token of the same number, and two newlines merge into 256. A text with no template opens with
/// [`START`]. It also asks for truncation, which must be ignored.
pub fn byte_tokenizer() -> Value {
    let mut unprintable = '\u{100}'..;
    let letters = (0..=255_u8).map(|byte| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae.. => char::from(byte).to_string(),
        _ => unprintable.next().unwrap().to_string(),
    });
    let vocabulary: Value = letters.chain(["ĊĊ".to_owned()]).zip(0..).collect();
    let byte_level = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    json!({
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["Ċ Ċ"]},
        "added_tokens": [added(257, "<|start|>", true), added(258, "<|end|>", true), added(259, "</think>", false)],
        "truncation": {"max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "start", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
            "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 0}}],
            "special_tokens": {"start": {"id": "start", "ids": [257], "tokens": ["<|start|>"]}},
        },
    })
}

/// Like Llama 2's and Mistral's: `▁` is a space, and bytes are tokens too. `<s>` is [`START`], and `</s>` is [`END`].
pub fn sentence_piece_tokenizer() -> Value {
    let pieces = ["<unk>", "<s>", "</s>", "▁", "▁▁", "a", "▁a", "한", "{\"", "\":", "▁\"", "\",", "\"}", "▁true", "1"];
    let vocabulary: Value =
        (0..=255).map(|byte| format!("<0x{byte:02X}>")).chain(pieces.map(String::from)).zip(0..).collect();
    json!({
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": true, "unk_token": "<unk>"},
        "added_tokens": [added(256, "<unk>", true), added(257, "<s>", true), added(258, "</s>", true)],
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
        "decoder": {"type": "Sequence", "decoders": [
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]},
    })
}

pub fn added(id: u32, content: &str, special: bool) -> Value {
    json!({"id": id, "content": content, "special": special,
           "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
}

pub fn byte_tokens(text: &str) -> Vec<TokenId> {
    text.bytes().map(|byte| TokenId(byte.into())).collect()
}
