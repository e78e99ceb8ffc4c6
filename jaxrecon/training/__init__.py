"""The one training loop, its step, its checkpoints and its logs."""
