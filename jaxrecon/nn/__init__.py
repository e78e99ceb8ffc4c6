"""Flax building blocks and pretrained weights."""
