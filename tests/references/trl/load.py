"""Trains the tiny llama for one step on each export in this folder, with TRL's own trainers.

    pip install trl==1.21.0
    python tests/references/trl/load.py

tests/it/learning/export.rs holds `fatwood export` to these files byte for byte, so run this when they change.
"""

import math
import tempfile
from pathlib import Path

import datasets
import transformers
import trl

HERE = Path(__file__).parent
MODEL = HERE.parent / "tiny" / "llama"
# The model's own template opens an answer even after one. TRL needs a prompt to be the start of its conversation.
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
TRAINERS = {
    "sft": (trl.SFTTrainer, trl.SFTConfig),
    "dpo": (trl.DPOTrainer, trl.DPOConfig),
    "kto": (trl.KTOTrainer, trl.KTOConfig),
}


def train(export: Path, scratch: str) -> None:
    trainer_type, config_type = TRAINERS[export.stem.split("-")[0]]
    rows = datasets.load_dataset("json", data_files=str(export), split="train", cache_dir=scratch)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL, pad_token="<unk>", chat_template=CHAT_TEMPLATE)
    config = config_type(scratch, max_steps=1, use_cpu=True, bf16=False, report_to=[], save_strategy="no")
    trainer = trainer_type(str(MODEL), args=config, train_dataset=rows, processing_class=tokenizer)
    loss = trainer.train().training_loss
    assert len(trainer.train_dataset) == len(rows) and math.isfinite(loss) and loss > 0
    print(f"{export.name}: {len(rows)} rows, loss {loss:.4f}")


if __name__ == "__main__":
    for export in sorted(HERE.glob("*.jsonl")):
        with tempfile.TemporaryDirectory() as scratch:
            train(export, scratch)
