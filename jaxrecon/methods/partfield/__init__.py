"""Named parts as implicit solids of any topology, learned from 2D labels."""
