"""Exports a sequence classifier to ONNX, with any batch size and length: `export_onnx.py MODEL_FOLDER TARGET`."""

import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer


def main() -> None:
    folder, target = sys.argv[1:]
    model = AutoModelForSequenceClassification.from_pretrained(folder, attn_implementation="eager").eval()
    # Unequal lengths, so that the trace takes the path that masks padding.
    example = AutoTokenizer.from_pretrained(folder)(["Short.", "A longer text."], padding=True, return_tensors="pt")
    inputs = ["input_ids", "attention_mask"]
    torch.onnx.export(
        model,
        tuple(example[name] for name in inputs),
        target,
        input_names=inputs,
        output_names=["logits"],
        dynamic_axes={name: {0: "batch", 1: "tokens"} for name in inputs} | {"logits": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
