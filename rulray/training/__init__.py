"""The one training loop, for train, tune and finetune."""
