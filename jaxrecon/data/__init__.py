"""Readers of users' files, tfds builders, generators and the Grain pipeline."""
