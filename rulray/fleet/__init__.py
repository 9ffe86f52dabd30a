"""Sensor logs: reading them, cutting them into lives, storing and simulating them."""
