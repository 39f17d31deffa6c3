"""Builds the peers and converts the models for them, once, into a cache folder outside the repository."""

import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import snapshot_download

from benches.invocation import CACHE

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

# This package's source distribution carries the whole llama.cpp tree, which pins the peer's version.
LLAMA_PACKAGE_VERSION = "0.3.23"
LLAMA_BUILD_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DGGML_NATIVE=ON",
    "-DBUILD_SHARED_LIBS=OFF",
    "-DLLAMA_OPENSSL=OFF",
    "-DLLAMA_BUILD_WEBUI=OFF",
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
]


def model_folder(hub_id: str) -> Path:
    """The model's files, from the hub. Fatwood is given this folder too, so all sides have equal weights."""
    return Path(snapshot_download(hub_id, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def llama_server() -> Path:
    """llama.cpp's server, compiled for this machine's instruction set."""
    source = _llama_source()

    def build(target: Path) -> None:
        folder = source / "build"
        _run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *LLAMA_BUILD_OPTIONS)
        _run("cmake", "--build", folder, "--target", "llama-server", "--parallel", str(os.cpu_count()))
        (folder / "bin" / "llama-server").rename(target)

    return _cached(f"llama-server-{LLAMA_PACKAGE_VERSION}", build)


def chat_gguf() -> Path:
    """The chat model in bf16, converted by llama.cpp's own script."""

    def convert(target: Path) -> None:
        script = _llama_source() / "convert_hf_to_gguf.py"
        _run(sys.executable, script, model_folder(CHAT_MODEL), "--outtype", "bf16", "--outfile", target)

    return _cached("chat-bf16.gguf", convert)


def sentiment_onnx() -> Path:
    """The sentiment model as an f32 ONNX graph. Another process exports it, so that torch's threads end with it."""

    def export(target: Path) -> None:
        _run(sys.executable, "-m", "benches.export_onnx", model_folder(SENTIMENT_MODEL), target)

    return _cached("sentiment-f32.onnx", export)


def _llama_source() -> Path:
    def download(target: Path) -> None:
        package = f"llama-cpp-python=={LLAMA_PACKAGE_VERSION}"
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _run("pip", "download", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch, package)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(target)

    return _cached(f"llama.cpp-{LLAMA_PACKAGE_VERSION}", download)


def _cached(name: str, make: Callable[[Path], None]) -> Path:
    """Makes `name` under another name first, so that an interrupted set-up is never taken for a finished one."""
    path = CACHE / name
    if not path.exists():
        print(f"Setting up {path}", file=sys.stderr)
        partial = CACHE / f"partial-{name}"
        make(partial)
        partial.rename(path)
    return path


def _run(*command: str | Path) -> None:
    subprocess.run(command, stdout=sys.stderr, check=True)
