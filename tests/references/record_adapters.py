"""Has PEFT save random adapters for the tiny models, and records what it answers with them in f32, for
tests/it/references/adapters.rs to compare with.

    pip install -r tests/references/requirements.txt
    python tests/references/record_adapters.py
"""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

HERE = Path(__file__).parent
TINY = HERE / "tiny"
ADAPTERS = HERE / "adapters"
MAX_TOKENS = 12
# A greedy token that wins by less than this could lose to rounding alone.
MARGIN_MIN = 1e-3
INTENTS = ["buy", "sell", "mend", "hire", "moan"]

Case = dict[str, Any]

# By base: how its tensors are stored, and its options.
DECODERS: dict[str, tuple[torch.dtype, dict[str, Any]]] = {
    "llama": (torch.float32, {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"}),
    "qwen2": (
        torch.bfloat16,
        {
            "r": 3,
            "lora_alpha": 2,
            "use_rslora": True,
            "target_modules": "all-linear",
            "rank_pattern": {"k_proj": 5, r"layers\.1\.mlp\..*": 2},
            "alpha_pattern": {"down_proj": 6},
        },
    ),
    "qwen3": (torch.float16, {"r": 8, "target_modules": ["q_proj", "v_proj", "up_proj"], "layers_to_transform": [1]}),
}


def cases_of(base: str) -> list[Case]:
    """What generate.py recorded of the base. Its adapter is given the same tokens."""
    return json.loads((TINY / f"{base}.json").read_text())


def write(name: str, cases: Iterable[Case]) -> None:
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    (HERE / f"{name}.json").write_text(f"[\n{lines}\n]\n")


def rounded(numbers: torch.Tensor) -> list[float]:
    return [round(number, 5) for number in numbers.tolist()]


def save(model: torch.nn.Module, name: str, dtype: torch.dtype, **options: object) -> Path:
    """Disturbs every trained weight first, since a fresh adapter changes nothing."""
    adapted = peft.get_peft_model(model, peft.LoraConfig(**options))
    with torch.no_grad():
        for parameter in filter(lambda parameter: parameter.requires_grad, adapted.parameters()):
            parameter.add_(torch.randn_like(parameter) * 0.15)
    adapted.peft_config["default"].base_model_name_or_path = f"tiny/{Path(adapted.name_or_path).name}"
    adapted.to(dtype).save_pretrained(ADAPTERS / name, save_embedding_layers=False)
    (ADAPTERS / name / "README.md").unlink()
    return ADAPTERS / name


def generate(base: str, dtype: torch.dtype, options: dict[str, Any]) -> Iterable[Case]:
    def load() -> torch.nn.Module:
        return transformers.AutoModelForCausalLM.from_pretrained(TINY / base, dtype=torch.float32)

    model = peft.PeftModel.from_pretrained(load(), save(load(), base, dtype, task_type="CAUSAL_LM", **options))
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY / base)
    for case in cases_of(base):
        prompt = torch.tensor([case["prompt_tokens"]])
        result = model.generate(
            input_ids=prompt,
            do_sample=False,
            max_new_tokens=MAX_TOKENS,
            output_logits=True,
            return_dict_in_generate=True,
        )
        logits = torch.cat(result.logits)
        best_two = logits.log_softmax(-1).topk(2).values
        if (best_two[:, 0] - best_two[:, 1]).min() < MARGIN_MIN:
            raise SystemExit(f"{base} has a near tie after {case['prompt']!r}; choose another seed")
        tokens = result.sequences[0, prompt.shape[1] :].tolist()
        yield case | {
            "max_tokens": MAX_TOKENS,
            "tokens": tokens,
            "text": tokenizer.decode(tokens, skip_special_tokens=True),
            "log_probability": round(best_two[:, 0].mean().item(), 5),
            "first_logits": rounded(logits[0]),
        }


def classify(name: str, labels: list[str] | None, **options: object) -> Iterable[Case]:
    def load() -> torch.nn.Module:
        head = {"id2label": dict(enumerate(labels)), "ignore_mismatched_sizes": True} if labels else {}
        return transformers.AutoModelForSequenceClassification.from_pretrained(TINY / "bert-classifier", **head)

    folder = save(load(), name, torch.float32, task_type="SEQ_CLS", **options)
    if labels:
        (folder / "labels.json").write_text(json.dumps(labels) + "\n")
    model = peft.PeftModel.from_pretrained(load(), folder)
    for case in cases_of("bert-classifier"):
        scores = model(input_ids=torch.tensor([case["prompt_tokens"]])).logits[0].softmax(-1)
        yield case | {"values": rounded(scores), "labels": list(model.config.id2label.values())}


def embed(base: str) -> Iterable[Case]:
    def load() -> torch.nn.Module:
        return transformers.AutoModel.from_pretrained(TINY / base)

    folder = save(load(), base, torch.float32, task_type="FEATURE_EXTRACTION", r=2, target_modules="all-linear")
    model = peft.PeftModel.from_pretrained(load(), folder)
    for case in cases_of(base):
        yield case | {"values": rounded(model(input_ids=torch.tensor([case["prompt_tokens"]])).last_hidden_state[0, 0])}


def main() -> None:
    shutil.rmtree(ADAPTERS, ignore_errors=True)
    torch.manual_seed(1)
    for base, (dtype, options) in DECODERS.items():
        write(f"adapters/{base}", generate(base, dtype, options))
    write("adapters/bert-intents", classify("bert-intents", INTENTS, r=4, target_modules="all-linear"))
    pooler = {"target_modules": ["query", "value"], "modules_to_save": ["pooler"]}
    write("adapters/bert-pooler", classify("bert-pooler", None, r=2, **pooler))
    write("adapters/distilbert-embedder", embed("distilbert-embedder"))


if __name__ == "__main__":
    main()
