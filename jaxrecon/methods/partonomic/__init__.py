"""Partonomic reconstruction (Ruan et al., CVPR 2025): a textured mesh with named parts, from 2D labels."""
