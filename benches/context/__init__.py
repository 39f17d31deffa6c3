"""Benchmarks of tables, indexes and memory."""
