"""Alignment, metrics and the protocol that combines them."""
