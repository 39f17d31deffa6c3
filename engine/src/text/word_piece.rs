//! BERT's tokenizer, for models that ship a `vocab.txt` and no `tokenizer.json`.

use tokenizers::Tokenizer;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;

use super::files::{TokenName, TokenizerConfig};

/// No token is registered as special, so none is ever matched in the text: `[SEP]` splits like any other word.
pub fn build(vocabulary: &str, config: &TokenizerConfig) -> tokenizers::Result<Tokenizer> {
    let vocabulary = WordPiece::read_bytes(vocabulary.as_bytes())?;
    let entry = |name: &Option<TokenName>, default: &str| {
        let name = name.as_ref().map_or(default, TokenName::as_str);
        vocabulary.get(name).map(|&id| (name.to_owned(), id)).ok_or_else(|| format!("it lacks the token {name}"))
    };
    let (unknown, _) = entry(&config.unk_token, "[UNK]")?;
    let frame = BertProcessing::new(entry(&config.sep_token, "[SEP]")?, entry(&config.cls_token, "[CLS]")?);
    let mut normalizer = BertNormalizer::default();
    normalizer.handle_chinese_chars = config.tokenize_chinese_chars.unwrap_or(true);
    normalizer.strip_accents = config.strip_accents;
    normalizer.lowercase = config.do_lower_case.unwrap_or(true);

    let mut tokenizer = Tokenizer::new(WordPiece::builder().vocab(vocabulary).unk_token(unknown).build()?);
    tokenizer
        .with_normalizer(Some(normalizer))?
        .with_pre_tokenizer(Some(BertPreTokenizer))
        .with_post_processor(Some(frame));
    Ok(tokenizer)
}
