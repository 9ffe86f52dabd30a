"""The jobs that run on Ray; no other package imports it."""
