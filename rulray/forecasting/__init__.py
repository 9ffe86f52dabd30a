"""The future of a sensor series."""
