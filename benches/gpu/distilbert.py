"""A DistilBERT classifier with random weights: its files for Fatwood, and its forward pass in PyTorch."""

import random
import string
from pathlib import Path

import torch
from torch.nn import functional

from benches.gpu import pytorch
from benches.gpu.pytorch import Tensor
from benches.gpu.setup import Shape

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
PAD, CLS, SEP = 0, 2, 3
POSITIONS = 512
EMBEDDINGS = "distilbert.embeddings"


class DistilBert:
    def __init__(self, shape: Shape, folder: Path, device: str) -> None:
        """Makes the weights and a vocabulary of made-up words, and writes the model into `folder`."""
        self.shape, self.device = shape, device
        self.weights = pytorch.random_weights(_shapes(shape), device)
        self.words = _words(shape.vocabulary)
        pytorch.save(folder, "model", self.weights)
        (folder / "vocab.txt").write_text("\n".join(self.words) + "\n")
        config = {
            "architectures": ["DistilBertForSequenceClassification"],
            "vocab_size": shape.vocabulary,
            "max_position_embeddings": POSITIONS,
            "n_layers": shape.layers,
            "dim": shape.hidden,
            "hidden_dim": shape.intermediate,
            "n_heads": shape.heads,
        }
        pytorch.write_json(folder / "config.json", config)

    def forward(self, tokens: Tensor) -> Tensor:
        """Takes padded texts, and gives the probability of the first label for each."""
        (texts, length), weights = tokens.shape, self.weights

        def linear(x: Tensor, name: str) -> Tensor:
            return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

        def norm(x: Tensor, name: str) -> Tensor:
            return functional.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-12)

        visible = (tokens != PAD).view(texts, 1, 1, length)
        places = weights[f"{EMBEDDINGS}.position_embeddings.weight"][:length]
        x = norm(weights[f"{EMBEDDINGS}.word_embeddings.weight"][tokens] + places, f"{EMBEDDINGS}.LayerNorm")
        for layer in _layers(self.shape):
            projected = [linear(x, f"{layer}.attention.{part}_lin") for part in "qkv"]
            q, k, v = (rows.view(texts, length, self.shape.heads, -1).transpose(1, 2) for rows in projected)
            mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=visible).transpose(1, 2).flatten(2)
            x = norm(x + linear(mixed, f"{layer}.attention.out_lin"), f"{layer}.sa_layer_norm")
            inner = functional.gelu(linear(x, f"{layer}.ffn.lin1"))
            x = norm(x + linear(inner, f"{layer}.ffn.lin2"), f"{layer}.output_layer_norm")
        return torch.softmax(linear(linear(x[:, 0], "pre_classifier").relu(), "classifier").float(), dim=-1)[:, 0]


def _layers(shape: Shape) -> list[str]:
    return [f"distilbert.transformer.layer.{index}" for index in range(shape.layers)]


def _shapes(shape: Shape) -> dict[str, list[int]]:
    hidden, inner = shape.hidden, shape.intermediate
    parts = {f"{EMBEDDINGS}.LayerNorm": [hidden], "pre_classifier": [hidden, hidden], "classifier": [2, hidden]}
    for layer in _layers(shape):
        parts |= {f"{layer}.attention.{part}_lin": [hidden, hidden] for part in ["q", "k", "v", "out"]}
        parts |= {f"{layer}.ffn.lin1": [inner, hidden], f"{layer}.ffn.lin2": [hidden, inner]}
        parts |= {f"{layer}.sa_layer_norm": [hidden], f"{layer}.output_layer_norm": [hidden]}
    return {
        f"{EMBEDDINGS}.word_embeddings.weight": [shape.vocabulary, hidden],
        f"{EMBEDDINGS}.position_embeddings.weight": [POSITIONS, hidden],
        **{f"{part}.weight": size for part, size in parts.items()},
        **{f"{part}.bias": size[:1] for part, size in parts.items()},
    }


def _words(count: int) -> list[str]:
    generator, words = random.Random(1), dict.fromkeys(SPECIAL_TOKENS)
    while len(words) < count:
        words["".join(generator.choices(string.ascii_lowercase, k=generator.randint(3, 7)))] = None
    return list(words)
