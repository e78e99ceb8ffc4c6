"""Dual-S3D and SSR: a signed distance field and a colour field for each object of a room."""
