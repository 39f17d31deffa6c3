"""Records what transformers and sentence-transformers answer in f32, for tests/it/references.rs to compare with.

    pip install -r tests/references/requirements.txt
    python tests/references/generate.py

Four models come from the hub. Tiny ones with random weights, which are written to tiny/, cover what those do not:
the decoders in TINY_DECODERS, a BERT classifier, a cross-encoder and a DistilBERT embedder.
"""

import json
import shutil
import string
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

HERE = Path(__file__).parent
TINY = HERE / "tiny"
# A greedy token that wins by less than this could lose to rounding alone, so it would make a poor reference.
MARGIN_MIN = 1e-3

Case = dict[str, Any]
Prompt = str | list[dict[str, str]]


def chat(*turns: str, system: str | None = None) -> Prompt:
    """A conversation in which the user and the assistant take turns."""
    opening = [{"role": "system", "content": system}] if system else []
    return opening + [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]


def ledger(days: int) -> str:
    parts = ["chain", "saddle", "brake cable", "inner tube", "bell", "pedal", "rear light"]
    return " ".join(f"On day {day} the shop sold {day * 7 % 11 + 2} of the {parts[day % 7]}." for day in range(days))


PROMPTS = [
    chat("What is the capital of France?"),
    chat("My chain keeps slipping. What should I check?", system="You answer for a bicycle shop. Be brief."),
    chat("My bicycle is green.", "That is a fine colour for a bicycle.", "What colour did I say it was?"),
    chat("请用中文回答：自行车有几个轮子？"),
    chat("Repeat this: 안녕하세요, こんにちは"),
    chat("Repeat these emoji: 🚲🌧️👩‍👩‍👧"),
    chat("\n\n  Is 3 < 5, and what does <b> do in HTML?  \n"),
    chat(f"{ledger(70)}\n\nWhat kind of shop is this?"),
    "The three primary colours are",
]

TEXTS = [
    "The repair was quick and the staff were lovely.",
    "Two weeks late, and the wheel still wobbles.",
    "It is a bicycle.",
    "这家店的服务非常好。서비스가 좋아요. とても良い店です。",
    "Best ride ever 🚲🎉👩‍👩‍👧",
    "A NAÏVE café-owner's   résumé\t[draft]\n",
    "",
    f"What a dreadful month. {ledger(50)} In the end it was wonderful.",
]

PAIRS = [
    ("How do I fix a slipping chain?", "A chain that slips is usually worn. Measure it, and replace it if it is long."),
    ("How do I fix a slipping chain?", "The shop is closed on Sundays."),
    ("The shop is closed on Sundays.", "How do I fix a slipping chain?"),
    ("自行车有几个轮子？", "A NAÏVE café-owner's bicycle 🚲 has two wheels."),
    ("", "It is a bicycle."),
    ("What did the shop sell on day 3?", ledger(60)),
    (ledger(60), "The shop sold a bell."),
    (ledger(30), ledger(60)),
]

TINY_PAIRS = [("the hat", "a tin hat."), ("a tin hat.", "the hat"), ("rain", "on and " * 20), ("in " * 30, "on " * 40)]
TINY_PROMPTS = [chat("the tin hat"), chat("in a < b", "then", " on the hill", system="be kind"), "a rain in the north"]
TINY_TEXTS = ["The tin hat.", "Rain, in the north!", "", "on and " * 20]
TINY_CHAT_TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
{{ message.role }}: {{ message.content | trim }}{{ eos_token }}
{%- endfor %}
assistant:"""
TINY_QWEN_TEMPLATE = """{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant"""
# With so short an original context, a head has rotations that are kept, slowed, and in between.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
TINY_DECODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE}),
    "mistral": ("mistral", {"sliding_window": 100}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
}


def generate(source: str, prompts: Sequence[Prompt], max_tokens: int) -> Iterable[Case]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    for prompt in prompts:
        if isinstance(prompt, str):
            inputs = tokenizer(prompt, return_tensors="pt")
        else:
            inputs = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
        result = model.generate(
            **inputs, do_sample=False, max_new_tokens=max_tokens, output_logits=True, return_dict_in_generate=True
        )
        best_two = torch.cat(result.logits).topk(2).values
        if (best_two[:, 0] - best_two[:, 1]).min() < MARGIN_MIN:
            raise SystemExit(f"{source} has a near tie after {prompt!r}; choose another prompt")
        prompt_tokens = inputs["input_ids"][0].tolist()
        tokens = result.sequences[0, len(prompt_tokens) :].tolist()
        yield {
            "prompt": prompt,
            "max_tokens": max_tokens,
            "prompt_tokens": prompt_tokens,
            "tokens": tokens,
            "text": tokenizer.decode(tokens, skip_special_tokens=True),
        }


def classify(source: str, texts: Sequence[str]) -> Iterable[Case]:
    pipeline = transformers.pipeline("text-classification", source, dtype=torch.float32, device="cpu")
    for text in texts:
        scores = {entry["label"]: entry["score"] for entry in pipeline(text, top_k=None, truncation=True)}
        labels = [label for _, label in sorted(pipeline.model.config.id2label.items())]
        yield encoded(pipeline.tokenizer, text, [scores[label] for label in labels]) | {"labels": labels}


def embed(source: str, texts: Sequence[str]) -> Iterable[Case]:
    model = SentenceTransformer(source, device="cpu", model_kwargs={"dtype": torch.float32})
    for text in texts:
        yield encoded(model.tokenizer, text, model.encode(text).tolist())


def rank(source: str, pairs: Sequence[tuple[str, str]]) -> Iterable[Case]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source, dtype=torch.float32)
    for query, passage in pairs:
        inputs = tokenizer(query, passage, truncation=True, return_token_type_ids=True, return_tensors="pt")
        tokens = inputs["input_ids"][0].tolist()
        yield {
            "query": query,
            "passage": passage,
            "prompt_tokens": tokens,
            "truncated": tokens != tokenizer(query, passage, verbose=False)["input_ids"],
            "logit": round(model(**inputs).logits.item(), 5),
        }


def encoded(tokenizer: transformers.PreTrainedTokenizerBase, text: str, values: Sequence[float]) -> Case:
    tokens = tokenizer(text, truncation=True)["input_ids"]
    return {
        "text": text,
        "prompt_tokens": tokens,
        "truncated": tokens != tokenizer(text, verbose=False)["input_ids"],
        "values": [round(value, 5) for value in values],
    }


def save_random(model: transformers.PreTrainedModel, folder: Path) -> None:
    """Disturbs every weight first: a fresh model's biases are 0 and its norms 1, which would hide mistakes in them."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.2)
    model.save_pretrained(folder)


def save_sentence_pieces(folder: Path) -> int:
    """Writes a tokenizer like Llama 2's, and returns the size of its vocabulary."""
    special = ["<unk>", "<s>", "</s>"]
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("i", "n"), ("▁", "a"), ("o", "n")]
    pieces = [*special, *"▁\n:<", *string.ascii_lowercase, *map("".join, merges)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        unk_token="<unk>",
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TINY_CHAT_TEMPLATE,
    ).save_pretrained(folder)
    return len(pieces)


def save_byte_pieces(folder: Path) -> int:
    """Writes a tokenizer and a chat format like Qwen's, and returns the size of its vocabulary."""
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("i", "n")]
    pieces = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), "<|endoftext|>"]
    tokenizer = transformers.Qwen2Tokenizer(
        vocab={piece: index for index, piece in enumerate(pieces)},
        merges=merges,
        eos_token="<|im_end|>",
        extra_special_tokens=["<|im_start|>"],
        chat_template=TINY_QWEN_TEMPLATE,
    )
    tokenizer.save_pretrained(folder)
    return len(tokenizer)


def make_decoder(folder: Path, kind: str, options: dict[str, Any]) -> None:
    vocabulary = save_byte_pieces(folder) if kind.startswith("qwen") else save_sentence_pieces(folder)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=vocabulary,
        hidden_size=32,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        max_position_embeddings=128,
        **options,
    )
    save_random(transformers.AutoModelForCausalLM.from_config(config), folder)


def save_word_pieces(folder: Path, context: int) -> int:
    """Writes a tokenizer that spells most words out, and returns the size of its vocabulary."""
    letters = string.ascii_lowercase
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", *".,!", *letters, *(f"##{c}" for c in letters)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=context).save_pretrained(folder)
    return len(pieces)


def make_bert_classifier(folder: Path, labels: Sequence[str]) -> None:
    config = transformers.BertConfig(
        vocab_size=save_word_pieces(folder, 48),
        hidden_size=64,
        intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=48,
        id2label=dict(enumerate(labels)),
    )
    save_random(transformers.BertForSequenceClassification(config), folder)


def make_distilbert_embedder(folder: Path) -> None:
    """Pools the first token and does not normalise, where MiniLM takes the mean and does."""
    with tempfile.TemporaryDirectory() as bare:
        config = transformers.DistilBertConfig(
            vocab_size=save_word_pieces(Path(bare), 48),
            dim=64,
            hidden_dim=40,
            n_layers=2,
            n_heads=2,
            max_position_embeddings=48,
        )
        save_random(transformers.DistilBertModel(config), Path(bare))
        modules = [Transformer(bare, max_seq_length=32), Pooling(config.dim, pooling_mode="cls")]
        SentenceTransformer(modules=modules, device="cpu").save(str(folder), create_model_card=False)


def write(name: str, cases: Iterable[Case]) -> None:
    """One case a line, so that a diff shows which changed."""
    lines = ",\n".join(json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
    (HERE / f"{name}.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


def main() -> None:
    shutil.rmtree(TINY, ignore_errors=True)
    for name, (kind, options) in TINY_DECODERS.items():
        torch.manual_seed(1)
        make_decoder(TINY / name, kind, options)
        write(f"tiny/{name}", generate(str(TINY / name), TINY_PROMPTS, max_tokens=24))
    make_bert_classifier(TINY / "bert-classifier", ["sales", "repairs", "other"])
    make_distilbert_embedder(TINY / "distilbert-embedder")
    write("tiny/bert-classifier", classify(str(TINY / "bert-classifier"), TINY_TEXTS))
    write("tiny/distilbert-embedder", embed(str(TINY / "distilbert-embedder"), TINY_TEXTS))
    torch.manual_seed(1)
    make_bert_classifier(TINY / "bert-ranker", ["LABEL_0"])
    write("tiny/bert-ranker", rank(str(TINY / "bert-ranker"), TINY_PAIRS))

    write("smollm2", generate("HuggingFaceTB/SmolLM2-135M-Instruct", PROMPTS, max_tokens=32))
    write("sst2", classify("distilbert/distilbert-base-uncased-finetuned-sst-2-english", TEXTS))
    write("minilm", embed("sentence-transformers/all-MiniLM-L6-v2", TEXTS))
    write("ms-marco", rank("cross-encoder/ms-marco-MiniLM-L6-v2", PAIRS))


if __name__ == "__main__":
    main()
