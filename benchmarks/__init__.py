"""Measurements of accuracy and speed. Each module runs as `python -m benchmarks.NAME`."""
