"""What both of PyTorch's models need: random weights, CUDA graphs and timing."""

import gc
import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

Tensor = Any


def random_weights(shapes: Mapping[str, Sequence[int]], device: str) -> dict[str, Tensor]:
    """Sized to keep activations near 1, since a GPU multiplies zeros faster than it does real numbers."""

    def tensor(name: str, shape: Sequence[int]) -> Tensor:
        noise = torch.randn(*shape, device=device, dtype=torch.bfloat16)
        if len(shape) == 2:
            return noise if "embed" in name else noise * shape[1] ** -0.5
        return noise * 0.1 + float(name.endswith(".weight"))

    return {name: tensor(name, shape) for name, shape in shapes.items()}


def save(folder: Path, name: str, weights: Mapping[str, Tensor]) -> None:
    save_file({key: tensor.cpu() for key, tensor in weights.items()}, folder / f"{name}.safetensors")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(content))


def graphed(step: Callable[[], None], device: str) -> Callable[[], None]:
    """Runs `step` three times, and gives a way to replay it. On the CPU that is `step` itself."""
    if device == "cpu":
        for _ in range(3):
            step()
        return step
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        stream.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            step()
    replay: Callable[[], None] = graph.replay
    return replay


def seconds(work: Callable[[], object], device: str) -> float:
    wait = (lambda: None) if device == "cpu" else (lambda: torch.cuda.synchronize(device))
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def bandwidth(copy_bytes: int, device: str) -> float:
    """Bytes read and written per second, in a large copy within the device's memory."""
    source = torch.rand(copy_bytes // 4, device=device)
    target = source.clone()
    return 2 * copy_bytes / statistics.median(seconds(lambda: target.copy_(source), device) for _ in range(9))


def release_memory() -> None:
    """Fatwood sizes its KV cache from what is free."""
    gc.collect()
    torch.cuda.empty_cache()
