"""The check and benchmark for a GPU box. It needs only PyTorch and safetensors there."""
