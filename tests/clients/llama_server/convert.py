"""convert.py FOLDER FILE: writes SmolLM2, from its folder of bf16 safetensors, as a GGUF file with 8-bit matrices."""

import json
import struct
import sys
from pathlib import Path

import numpy as np

ALIGNMENT = 32
F32, Q8_0 = 0, 8
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3
NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "post_attention_layernorm": "ffn_norm",
    "input_layernorm": "attn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ["gate", "up", "down"]},
}


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def typed(value: object) -> tuple[int, bytes]:
    """GGUF's number for its type, and its bytes."""
    match value:
        case bool():
            return 7, struct.pack("<?", value)
        case int():
            return 4, struct.pack("<I", value)
        case float():
            return 6, struct.pack("<f", value)
        case str():
            return 8, string(value)
    items = [(5, struct.pack("<i", item)) if isinstance(item, int) else typed(item) for item in value]
    return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)


def describe(folder: Path, config: dict) -> dict[str, object]:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens, special = sorted(vocabulary, key=vocabulary.get), {it["content"] for it in tokenizer["added_tokens"]}
    return {
        "general.architecture": "llama",
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.block_count": config["num_hidden_layers"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [CONTROL_TOKEN if token in special else NORMAL_TOKEN for token in tokens],
        "tokenizer.ggml.merges": [merge if isinstance(merge, str) else " ".join(merge) for merge in merges],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": json.loads((folder / "tokenizer_config.json").read_bytes())["chat_template"],
    }


def quantise(matrix: np.ndarray) -> bytes:
    """Each block of 32 weights is a scale and 32 bytes."""
    blocks = matrix.reshape(-1, 32)
    scales = np.maximum(np.abs(blocks).max(axis=1, keepdims=True) / 127, 1e-12)
    return np.hstack([scales.astype("<f2").view("i1"), np.rint(blocks / scales).astype("i1")]).tobytes()


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % ALIGNMENT)


def convert(folder: Path, target: Path) -> None:
    config, file = json.loads((folder / "config.json").read_bytes()), np.memmap(folder / "model.safetensors", mode="r")
    body = 8 + int(file[:8].view("<u8")[0])
    entries, contents = [], []
    for name, entry in json.loads(bytes(file[8:body])).items():
        if name == "__metadata__":
            continue
        (start, end), shape = entry["data_offsets"], entry["shape"]
        weights = (np.frombuffer(file[body + start : body + end], "<u2").astype("<u4") << 16).view("<f4")
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbours, where the hub's layout rotates the two halves of a head.
            head_width = config["hidden_size"] // config["num_attention_heads"]
            weights = weights.reshape(-1, 2, head_width // 2, shape[1]).swapaxes(1, 2)
        for theirs, ours in NAMES.items():
            name = name.replace(theirs, ours)
        kind, data = (Q8_0, quantise(weights)) if len(shape) == 2 else (F32, weights.tobytes())
        place = struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), kind, sum(map(len, contents)))
        entries.append(string(name) + place)
        contents.append(padded(data))

    facts = [(key, *typed(value)) for key, value in describe(folder, config).items()]
    head = [b"GGUF", struct.pack("<IQQ", 3, len(entries), len(facts))]
    head += [string(key) + struct.pack("<I", kind) + data for key, kind, data in facts]
    with target.open("wb") as output:
        output.writelines([padded(b"".join(head + entries)), *contents])


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
