"""Service levels, and pipelines without a model."""
