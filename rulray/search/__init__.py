"""Hyperparameter search, apart from Ray: what to try, what was tried, and what it shows."""
