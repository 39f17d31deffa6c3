"""Service levels, pipelines without a model, and constrained decoding."""
