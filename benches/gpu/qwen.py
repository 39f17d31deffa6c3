"""A Qwen3 with random weights: its files for Fatwood, and its forward pass in PyTorch with a static cache."""

from pathlib import Path

import torch
from torch.nn import functional

from benches.gpu import pytorch
from benches.gpu.pytorch import Tensor
from benches.gpu.setup import Shape

EPSILON = 1e-6
ROPE_THETA = 1e6
PREFILL_SEQUENCES = 16


def word(token: int) -> str:
    return f"w{token}"


class Qwen:
    def __init__(self, shape: Shape, folder: Path, device: str) -> None:
        """Makes the weights, and writes the model into `folder` a layer at a time. It has no end token."""
        self.shape, self.device = shape, device
        self.frequencies = (ROPE_THETA ** (torch.arange(0, shape.head_size, 2) / -shape.head_size)).to(device)
        table = (shape.vocabulary, shape.hidden)
        outer = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:], "lm_head.weight": table}
        weights = pytorch.random_weights(outer, device)
        pytorch.save(folder, "model-outer", weights)
        self.embeddings, self.final_norm, self.head = weights.values()
        self.layers = [self._new_layer(folder, index) for index in range(shape.layers)]
        _write_config(shape, folder)

    def step_bytes(self, sequences: int, context_tokens: float) -> float:
        """The least that a decode step reads: every weight but the embeddings, and each sequence's cache."""
        weights = [self.head, self.final_norm, *(tensor for layer in self.layers for tensor in layer.values())]
        token_bytes = 2 * self.shape.layers * self.shape.key_value_heads * self.shape.head_size * 2
        return float(sum(tensor.nbytes for tensor in weights) + sequences * context_tokens * token_bytes)

    def forward(self, tokens: Tensor, positions: Tensor, cache: Tensor) -> Tensor:
        """Takes whole prompts, or one token of each sequence, and gives the likeliest next tokens."""
        shape, (sequences, length) = self.shape, tokens.shape
        angles = (positions[:, None] * self.frequencies).repeat(1, 2)
        cosines, sines = angles.cos().bfloat16(), angles.sin().bfloat16()
        visible = (torch.arange(cache.shape[-2], device=self.device) <= positions[-1:]).view(1, 1, 1, -1)

        def norm(x: Tensor, scale: Tensor) -> Tensor:
            return functional.rms_norm(x, scale.shape, scale, EPSILON)

        def rotate(x: Tensor) -> Tensor:
            first, second = x.chunk(2, dim=-1)
            return x * cosines + torch.cat([-second, first], dim=-1) * sines

        x = self.embeddings[tokens]
        for layer, (keys, values) in zip(self.layers, cache, strict=True):
            qkv = functional.linear(norm(x, layer["input_layernorm"]), layer["qkv"])
            heads = qkv.view(sequences, length, -1, shape.head_size).transpose(1, 2)
            q, k, v = heads.split([shape.heads, shape.key_value_heads, shape.key_value_heads], dim=1)
            q, k = rotate(norm(q, layer["self_attn.q_norm"])), rotate(norm(k, layer["self_attn.k_norm"]))
            keys.index_copy_(2, positions, k)
            values.index_copy_(2, positions, v)
            if length > 1:
                mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True).transpose(
                    1, 2
                )
            else:
                # As rows of one head, the queries that share keys get a fused kernel that reads the cache once.
                grouped = q.reshape(sequences, shape.key_value_heads, -1, shape.head_size)
                mixed = functional.scaled_dot_product_attention(grouped, keys, values, attn_mask=visible)
            x = x + functional.linear(mixed.reshape(sequences, length, -1), layer["self_attn.o_proj"])
            gate, up = functional.linear(norm(x, layer["post_attention_layernorm"]), layer["gate_up"]).chunk(2, dim=-1)
            x = x + functional.linear(functional.silu(gate) * up, layer["mlp.down_proj"])
        return functional.linear(norm(x[:, -1:], self.final_norm), self.head).argmax(dim=-1)

    def _new_layer(self, folder: Path, index: int) -> dict[str, Tensor]:
        hidden, inner, size = self.shape.hidden, self.shape.intermediate, self.shape.head_size
        queries, keys = self.shape.heads * size, self.shape.key_value_heads * size
        shapes = {
            "input_layernorm": [hidden],
            "self_attn.q_proj": [queries, hidden],
            "self_attn.k_proj": [keys, hidden],
            "self_attn.v_proj": [keys, hidden],
            "self_attn.q_norm": [size],
            "self_attn.k_norm": [size],
            "self_attn.o_proj": [hidden, queries],
            "post_attention_layernorm": [hidden],
            "mlp.gate_proj": [inner, hidden],
            "mlp.up_proj": [inner, hidden],
            "mlp.down_proj": [hidden, inner],
        }
        named = {f"model.layers.{index}.{part}.weight": shape for part, shape in shapes.items()}
        weights = pytorch.random_weights(named, self.device)
        pytorch.save(folder, f"model-{index}", weights)
        layer = dict(zip(shapes, weights.values(), strict=True))
        layer["qkv"] = torch.cat([layer.pop(f"self_attn.{part}_proj") for part in "qkv"])
        layer["gate_up"] = torch.cat([layer.pop(f"mlp.{part}_proj") for part in ["gate", "up"]])
        return layer


class StaticBatch:
    """A fixed number of sequences on a cache of a fixed length, whose decode step is one CUDA graph."""

    def __init__(self, model: Qwen, sequences: int, context_tokens: int) -> None:
        self.model, shape, device = model, model.shape, model.device
        size = (shape.layers, 2, sequences, shape.key_value_heads, context_tokens, shape.head_size)
        self.cache = cache = torch.zeros(size, dtype=torch.bfloat16, device=device)
        self.tokens = tokens = torch.zeros(sequences, 1, dtype=torch.long, device=device)
        self.position = position = torch.zeros(1, dtype=torch.long, device=device)

        def step() -> None:
            tokens.copy_(model.forward(tokens, position, cache))
            position.add_(1)

        self.step = pytorch.graphed(step, device)

    def generate(self, prompts: Tensor, answer_tokens: int) -> list[list[int]]:
        positions = torch.arange(prompts.shape[1], device=self.model.device)
        for start in range(0, len(prompts), PREFILL_SEQUENCES):
            part = slice(start, start + PREFILL_SEQUENCES)
            self.tokens[part] = self.model.forward(
                prompts[part].to(self.model.device), positions, self.cache[:, :, part]
            )
        self.position.fill_(prompts.shape[1])
        answers = [self.tokens.clone()]
        for _ in range(answer_tokens - 1):
            self.step()
            answers.append(self.tokens.clone())
        tokens: list[list[int]] = torch.cat(answers, dim=1).tolist()
        return tokens


def _write_config(shape: Shape, folder: Path) -> None:
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "vocab_size": shape.vocabulary,
        "max_position_embeddings": 40_960,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.intermediate,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.key_value_heads,
        "head_dim": shape.head_size,
        "rms_norm_eps": EPSILON,
        "rope_theta": ROPE_THETA,
    }
    pytorch.write_json(folder / "config.json", config)
    vocabulary = {word(token): token for token in range(shape.vocabulary)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": word(0)}
    pytorch.write_json(folder / "tokenizer.json", {"pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model})
