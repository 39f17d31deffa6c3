"""Records what PyTorch, PEFT and TRL compute on the tiny models in f32, for engine/src/tuning/tests/ to compare with.

    pip install -r tests/references/requirements.txt
    cargo build --release -p fatwood-engine --example tune
    python tests/references/record_tuning.py target/release/examples/tune

Each case has a folder under tuning/. Either PEFT saved the adapter in it, and the losses and gradients from there on
are recorded, or Fatwood did, and PEFT's logits with it are.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from safetensors.torch import save_file

HERE = Path(__file__).parent
TINY = HERE / "tiny"
TUNING = HERE / "tuning"
# Fatwood's schedule for three steps at a peak of 0.01.
LEARNING_RATES = [0.01, 0.01 * 2 / 3, 0.01 / 3]

Row = dict[str, Any]
Model = torch.nn.Module
Tokenizer = transformers.PreTrainedTokenizerBase


def asked(question: str) -> list[dict[str, str]]:
    return [{"role": "system", "content": "be kind"}, {"role": "user", "content": question}]


# Few enough for one batch. Two have the same prompt, and answers that start alike.
PREFERENCES: list[Row] = [
    {"prompt": asked("the tin hat"), "chosen": "on the hill", "rejected": "on the hat then"},
    {"prompt": asked("rain in the north"), "chosen": "a rain coat and a tin hat in the van", "rejected": "no"},
    {"prompt": asked("the tin hat"), "chosen": "on the van", "rejected": "a bell"},
    {"prompt": [{"role": "user", "content": "a"}], "chosen": "b", "rejected": "then"},
]
ANSWERS: list[Row] = [{"prompt": row["prompt"], "answer": row["chosen"]} for row in PREFERENCES]
TEXTS = ["The tin hat.", "Rain, in the north!", "Take it back.", "on and on", "A bell!"]
LABELS: list[Row] = [
    {"text": text, "label": label}
    for text, label in zip(TEXTS, ["sales", "other", "returns", "repairs", "returns"], strict=True)
]
SCORES: list[Row] = [
    {"text": text, "score": score} for text, score in zip(TEXTS, [1.0, 0.0, 0.25, 0.5, 0.9], strict=True)
]
EXTENDED = ["sales", "repairs", "other", "returns"]

DECODERS: dict[str, tuple[str, list[Row], dict[str, Any]]] = {
    "llama-sft": ("llama", ANSWERS, {"r": 2, "lora_alpha": 4, "target_modules": "all-linear"}),
    "qwen2-sft": (
        "qwen2",
        ANSWERS,
        {"r": 1, "use_rslora": True, "lora_alpha": 1, "target_modules": "all-linear", "rank_pattern": {"k_proj": 5}},
    ),
    "qwen3-sft": ("qwen3", ANSWERS, {"r": 2, "lora_alpha": 2, "target_modules": ["q_proj", "k_proj"]}),
    "llama3-dpo": ("llama3", PREFERENCES, {"r": 2, "lora_alpha": 4, "target_modules": ["v_proj", "up_proj"]}),
}


def load_decoder(base: str) -> Model:
    return transformers.AutoModelForCausalLM.from_pretrained(TINY / base, dtype=torch.float32)


def load_classifier(labels: int) -> Model:
    head = {"id2label": {index: str(index) for index in range(labels)}, "ignore_mismatched_sizes": True}
    return transformers.AutoModelForSequenceClassification.from_pretrained(TINY / "bert-classifier", **head).eval()


def save_random(model: Model, name: str, **options: object) -> Path:
    """Disturbs every trained weight first, since a fresh adapter's A has no gradient."""
    adapted = peft.get_peft_model(model, peft.LoraConfig(**options))
    with torch.no_grad():
        for parameter in filter(lambda parameter: parameter.requires_grad, adapted.parameters()):
            parameter.add_(torch.randn_like(parameter) * 0.1)
    adapted.peft_config["default"].base_model_name_or_path = None
    adapted.base_model.model.name_or_path = ""
    adapted.save_pretrained(TUNING / name, save_embedding_layers=False)
    (TUNING / name / "README.md").unlink()
    return TUNING / name


def write(name: str, case: Row, tensors: dict[str, torch.Tensor]) -> None:
    (TUNING / name / "case.json").write_text(json.dumps(case, separators=(",", ":")) + "\n")
    save_file({key: it.detach().contiguous() for key, it in tensors.items()}, TUNING / name / "recorded.safetensors")


def prompt_tokens(tokenizer: Tokenizer, row: Row) -> list[int]:
    return tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]


def trainer_and_batch(
    model: Model, tokenizer: Tokenizer, rows: list[Row], output: str
) -> tuple[transformers.Trainer, Row]:
    """The tiny chat templates cannot close a turn, so the trainers are handed tokens."""

    def answer(text: str) -> list[int]:
        return [*tokenizer(text, add_special_tokens=False)["input_ids"], tokenizer.eos_token_id]

    options = {"output_dir": output, "use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": []}
    unused = datasets.Dataset.from_list([{"prompt": "a", "completion": " b", "chosen": " b", "rejected": " c"}])
    if "answer" in rows[0]:
        trainer = trl.SFTTrainer(model, trl.SFTConfig(**options), train_dataset=unused, processing_class=tokenizer)
        pairs = [(prompt_tokens(tokenizer, row), answer(row["answer"])) for row in rows]
        tokens = [{"input_ids": prompt + end, "labels": [-100] * len(prompt) + end} for prompt, end in pairs]
    else:
        trainer = trl.DPOTrainer(model, args=trl.DPOConfig(**options), train_dataset=unused, processing_class=tokenizer)
        tokens = [
            {f"{side}_ids": answer(row[side]) for side in ["chosen", "rejected"]}
            | {"prompt_ids": prompt_tokens(tokenizer, row)}
            for row in rows
        ]
    return trainer, trainer.data_collator(tokens)


def record_decoder(name: str, base: str, rows: list[Row], options: dict[str, Any]) -> None:
    folder = save_random(load_decoder(base), name, task_type="CAUSAL_LM", **options)
    model = peft.PeftModel.from_pretrained(load_decoder(base), folder, is_trainable=True)
    with tempfile.TemporaryDirectory() as output:
        trainer, batch = trainer_and_batch(model, transformers.AutoTokenizer.from_pretrained(TINY / base), rows, output)
    trained = {
        key.removeprefix("base_model.model.").removesuffix(".default.weight"): parameter
        for key, parameter in model.named_parameters()
        if ".default." in key
    }
    optimizer = torch.optim.AdamW(trained.values())
    losses, tensors = [], {}
    for learning_rate in LEARNING_RATES:
        optimizer.zero_grad()
        loss = trainer.compute_loss(model, dict(batch))
        loss.backward()
        losses.append(loss.item())
        tensors = tensors or {f"gradient.{key}": parameter.grad.clone() for key, parameter in trained.items()}
        torch.nn.utils.clip_grad_norm_(trained.values(), trainer.args.max_grad_norm)
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.step()
    tensors |= {f"trained.{key}": parameter for key, parameter in trained.items()}
    write(name, {"base": base, "examples": rows, "losses": losses}, tensors)


def encode(rows: list[Row]) -> transformers.BatchEncoding:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TINY / "bert-classifier")
    return tokenizer([row["text"] for row in rows], padding=True, return_tensors="pt")


def record_head(name: str, rows: list[Row], labels: int) -> None:
    folder = save_random(load_classifier(labels), name, task_type="SEQ_CLS", r=1, target_modules=["value"])
    model = peft.PeftModel.from_pretrained(load_classifier(labels), folder)
    head = model.base_model.model.classifier.modules_to_save["default"]
    if labels > 1:
        # The new label starts as the mean of the others.
        head.weight, head.bias = (
            torch.nn.Parameter(torch.cat([part, part.mean(0, keepdim=True)])) for part in (head.weight, head.bias)
        )
    head.requires_grad_()
    logits = model(**encode(rows)).logits
    if labels > 1:
        loss = torch.nn.functional.cross_entropy(logits, torch.tensor([EXTENDED.index(row["label"]) for row in rows]))
    else:
        scores = torch.tensor([[row["score"]] for row in rows])
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, scores)
    loss.backward()
    case = {"base": "bert-classifier", "examples": rows, "losses": [loss.item()]}
    write(name, case, {"gradient.weight": head.weight.grad, "gradient.bias": head.bias.grad})


def record_ours(tune: str, name: str, base: str, rows: list[Row]) -> None:
    job = {"model": str(TINY / base), "save": str(TUNING / name), "examples": rows, "threads": 1, "precision": "f32"}
    job |= {"rank": 2, "epochs": len(LEARNING_RATES), "learning_rate": LEARNING_RATES[0]}
    subprocess.run([tune], input=json.dumps(job), text=True, check=True, stdout=subprocess.DEVNULL)
    if "text" in rows[0]:
        inputs = encode(rows[:1])
        logits = peft.PeftModel.from_pretrained(load_classifier(len(EXTENDED)), TUNING / name)(**inputs).logits[0]
    else:
        tokens = prompt_tokens(transformers.AutoTokenizer.from_pretrained(TINY / base), rows[0])
        inputs = {"input_ids": torch.tensor([tokens])}
        logits = peft.PeftModel.from_pretrained(load_decoder(base), TUNING / name)(**inputs).logits[0, -1]
    write(name, {"base": base, "examples": rows, "tokens": inputs["input_ids"][0].tolist()}, {"logits": logits})


def main() -> None:
    shutil.rmtree(TUNING, ignore_errors=True)
    for name, (base, rows, options) in DECODERS.items():
        torch.manual_seed(1)
        record_decoder(name, base, rows, options)
    record_head("bert-labels", LABELS, labels=3)
    record_head("bert-scores", SCORES, labels=1)
    record_ours(sys.argv[1], "ours-llama", "llama", ANSWERS)
    record_ours(sys.argv[1], "ours-bert", "bert-classifier", LABELS)


if __name__ == "__main__":
    main()
