"""How good the predictions are, why they are what they are, and what they save."""
