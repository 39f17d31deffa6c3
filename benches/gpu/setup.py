"""What a run is given: the binary, the devices, and the sizes of its models and loads."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Shape:
    name: str
    vocabulary: int
    layers: int
    hidden: int
    intermediate: int
    heads: int
    key_value_heads: int
    head_size: int


@dataclass(frozen=True)
class Sizes:
    decoder: Shape
    prompt_tokens: int
    # A decode step's time is the difference between answers of these two lengths.
    short_answer_tokens: int
    long_answer_tokens: int
    encoder: Shape
    texts: int
    texts_per_second: int
    # For measuring the memory's bandwidth. It must be far more than any cache.
    copy_bytes: int


FULL = Sizes(
    decoder=Shape("Qwen3-8B", 151_936, 36, 4096, 12_288, heads=32, key_value_heads=8, head_size=128),
    prompt_tokens=128,
    short_answer_tokens=32,
    long_answer_tokens=288,
    encoder=Shape("DistilBERT", 30_522, 6, 768, 3072, heads=12, key_value_heads=12, head_size=64),
    texts=204_800,
    texts_per_second=50_000,
    copy_bytes=2 << 30,
)

SMALL = Sizes(
    decoder=Shape("tiny-Qwen3", 1000, 2, 64, 128, heads=4, key_value_heads=1, head_size=32),
    prompt_tokens=8,
    short_answer_tokens=4,
    long_answer_tokens=24,
    encoder=Shape("tiny-DistilBERT", 1000, 2, 64, 128, heads=2, key_value_heads=2, head_size=32),
    texts=1024,
    texts_per_second=500,
    copy_bytes=128 << 20,
)


@dataclass(frozen=True)
class Setup:
    binary: Path
    folder: Path
    device: str
    peer_device: str
    sizes: Sizes


class Failure(Exception):
    """A stage has found something wrong, and its message says all there is to say."""
