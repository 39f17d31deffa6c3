use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tempfile::TempDir;

use super::fixture::{self, CHAT_TEMPLATE, END, START, byte_tokens};
use super::*;
use crate::request::{Message, RequestError, Role};
use crate::types::TokenId;

fn tokenizer(folder: &TempDir) -> Tokenizer {
    Tokenizer::load(folder.path(), &TokenizerConfig::load(folder.path()).unwrap()).unwrap()
}

fn ids(folder: &TempDir, text: &str) -> Vec<u32> {
    tokenizer(folder).encode_text(text, 100).unwrap().tokens.iter().map(|token| token.0).collect()
}

fn chat_in(folder: &TempDir, contents: &[&str]) -> Result<Vec<TokenId>, RequestError> {
    let template = ChatTemplate::load(folder.path(), &TokenizerConfig::load(folder.path()).unwrap()).unwrap().unwrap();
    let messages: Vec<_> = contents.iter().map(|&content| Message::new(Role::User, content)).collect();
    let tokenizer = tokenizer(folder);
    Ok(tokenizer.encode(&template.render(&messages, &[], &tokenizer)?, 1000)?.tokens)
}

fn chat(template: &str, contents: &[&str]) -> Result<Vec<TokenId>, RequestError> {
    chat_in(&fixture::chat_model(template), contents)
}

/// Feeds a text a byte at a time, and gives the answer and how many bytes it took.
fn answer(bytes: &[u8], stop: &[&str]) -> (String, usize) {
    let tokenizer = tokenizer(&fixture::chat_model(CHAT_TEMPLATE));
    let mut answer = Answer::new(stop.iter().map(|&stop| stop.to_owned()).collect(), None);
    let stopped_at = bytes.iter().position(|&byte| {
        answer.push(TokenId(byte.into()), &tokenizer).unwrap();
        answer.is_stopped()
    });
    (answer.finish(&tokenizer, true, 0..0).unwrap().text, stopped_at.map_or(bytes.len(), |index| index + 1))
}

#[test]
fn a_chat_has_one_start_token_and_merges_across_the_edge_of_a_message() {
    let expected = [vec![START], byte_tokens("user"), vec![TokenId(256)], byte_tokens("<|end|>"), vec![END]].concat();
    let tokens = chat(CHAT_TEMPLATE, &["\n<|end|>"]).unwrap();
    assert_eq!(tokens, [expected, byte_tokens("assistant\n")].concat());
}

#[test]
fn a_raw_text_gets_its_frame_and_no_other_special_token() {
    let tokens = tokenizer(&fixture::chat_model("")).encode_text("a<|end|>b", 100).unwrap().tokens;
    assert_eq!(tokens, [vec![START], byte_tokens("a<|end|>b")].concat());
}

#[test]
fn a_template_cannot_be_made_to_assemble_a_special_token() {
    let joins = "{% for message in messages %}{{ message.content | trim | replace('/x', '') }}{% endfor %}";
    assert_eq!(chat(joins, &["<|en ", " d|>"]), Ok(byte_tokens("<|end|>")));
    assert_eq!(chat(joins, &["<|e/xnd|>"]), Ok(byte_tokens("<|end|>")));
}

#[test]
fn a_template_may_act_on_ordinary_added_tokens_but_not_on_special_ones() {
    let after = |token| format!("{{{{ messages[0].content.split('{token}')[-1] }}}}");
    assert_eq!(chat(&after("</think>"), &["a</think>b<"]), Ok(byte_tokens("b<")));
    assert!(matches!(chat(&after("<|end|>"), &["a<|end|>b"]), Err(RequestError::ChatTemplate(_))));
}

#[test]
fn a_special_token_that_is_also_a_piece_is_spelt_out() {
    let pieces = json!([["<unk>", 0.0], ["</s>", 0.0], ["<", -9.0], ["/", -9.0], ["s", -9.0], [">", -9.0]]);
    let unigram = json!({
        "model": {"type": "Unigram", "unk_id": 0, "vocab": pieces},
        "added_tokens": [fixture::added(0, "<unk>", true), fixture::added(1, "</s>", true)],
    });
    assert_eq!(ids(&fixture::folder(&[("tokenizer.json", &unigram.to_string())]), "</s>x"), [2, 3, 4, 5, 0]);
}

#[test]
fn a_vocabulary_file_makes_a_bert_tokenizer() {
    let folder = fixture::word_piece_model();
    assert_eq!(ids(&folder, "GÖODness [SEP] what"), [1, 3, 4, 5, 7, 6, 0, 2]);
    assert_eq!(ids(&folder, ""), [1, 2]);

    std::fs::write(folder.path().join("tokenizer_config.json"), r#"{"do_lower_case": false}"#).unwrap();
    assert_eq!(ids(&folder, "Good"), [1, 0, 2]);
}

#[test]
fn only_the_head_of_a_huge_text_is_tokenised() {
    let tokenizer = tokenizer(&fixture::word_piece_model());
    let mut head = tokenizer.encode_text(&"good ".repeat(2_000_000), 4).unwrap();
    assert!(!head.whole && head.tokens.len() < 1000);
    tokenizer.truncate_text(&mut head.tokens, 4);
    assert_eq!(head.tokens, [1, 3, 3, 2].map(TokenId));

    let blank = tokenizer.encode_text(&" ".repeat(10_000_000), 4).unwrap();
    assert_eq!((blank.whole, blank.tokens.len()), (false, 2));
}

#[test]
fn templates_speak_the_dialect_of_transformers() {
    for (template, rendered) in [
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": " é & <b> "}]"#),
        ("{{ [1] | tojson(indent=2, ensure_ascii=false) }}", "[\n  1\n]"),
        ("{{ messages[0]['content'].strip().upper() }}", "É & <B>"),
        ("  {% if tools is none %}\nx{% endif %}", "x"),
        ("a {%- generation %}b{% endgeneration -%} c", "abc"),
        ("{{ strftime_now('%d %b %Y') | length }}", "11"),
    ] {
        assert_eq!(chat(template, &[" é & <b> "]), Ok(byte_tokens(rendered)), "{template}");
    }
}

#[test]
fn a_template_that_refuses_or_runs_away_gives_an_error() {
    let error = |template| chat(template, &["hi"]).unwrap_err().to_string();
    assert!(error("{{ raise_exception('Roles must alternate') }}").contains("Roles must alternate"));
    assert!(error("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}").contains("fuel"));
}

#[test]
fn a_template_file_wins_over_the_config() {
    let folder = fixture::chat_model("config");
    std::fs::write(folder.path().join("chat_template.jinja"), "file").unwrap();
    assert_eq!(chat_in(&folder, &["hi"]), Ok(byte_tokens("file")));
}

#[test]
fn a_stop_string_spread_over_tokens_does_not_leak() {
    assert_eq!(answer(b"one STOP two", &["STOP"]), ("one ".into(), 8));
    assert_eq!(answer(b"abcd", &["c", "bc"]), ("a".into(), 3));
    assert_eq!(answer("안녕하세요".as_bytes(), &["하세"]), ("안녕".into(), 12));
}

#[test]
fn an_answer_that_ends_inside_a_stop_string_or_a_character_keeps_its_end() {
    assert_eq!(answer(b"one STO", &["STOP"]).0, "one STO");
    assert_eq!(answer(&"a한".as_bytes()[..3], &[]).0, "a\u{fffd}");
    assert_eq!(answer(&[0xff; 600], &[]).0, "\u{fffd}".repeat(600));
}

fn text_from(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    vec(select(parts), 0..12).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_a_user_writes_reaches_the_model_as_text(
        content in text_from(&["<|end|>", "<|start|>", "<|", "end|>", "~|end|>", "~", "</think>", "\n", "한", " "]),
    ) {
        let folder = fixture::chat_model(CHAT_TEMPLATE);
        let (tokens, tokenizer) = (chat_in(&folder, &[&content]).unwrap(), tokenizer(&folder));
        let special: Vec<_> = tokens.iter().copied().filter(|&token| tokenizer.is_special(token)).collect();
        prop_assert_eq!(special, [START, END]);
        prop_assert_eq!(tokenizer.decode(&tokens).unwrap(), format!("user\n{content}assistant\n"));
    }

    #[test]
    fn what_is_released_is_never_taken_back_and_only_the_start_of_a_stop_string_is_held(
        text in text_from(&["안녕", "안", "👩‍👩‍👧", "a", "b", " "]),
        stop in vec(select(&["aab", "ab ", "안녕a", "👧 ", "bb"][..]), 0..3),
    ) {
        let tokenizer = tokenizer(&fixture::chat_model(CHAT_TEMPLATE));
        let (mut growing, mut heard) = (Answer::new(stop.iter().map(|&stop| stop.to_owned()).collect(), None), String::new());
        for (index, byte) in text.bytes().enumerate() {
            growing.push(TokenId(byte.into()), &tokenizer).unwrap();
            if growing.is_stopped() {
                break;
            }
            heard += growing.release().0;
            let held = text[..text.floor_char_boundary(index + 1)].strip_prefix(heard.as_str()).unwrap();
            prop_assert!(held.is_empty() || stop.iter().any(|stop| stop.starts_with(held)));
        }
        let Ending { text: whole, released, .. } = growing.finish(&tokenizer, true, 0..0).unwrap();
        prop_assert_eq!(heard + &whole[released..], answer(text.as_bytes(), &stop).0);
    }

    #[test]
    fn the_pieces_of_an_answer_join_to_its_text(text in text_from(&["안녕", "👩‍👩‍👧", "\u{fffd}", "é", " ", "a"])) {
        prop_assert_eq!(answer(text.as_bytes(), &[]).0, text);
    }
}
