"""Cameras, meshes and point sets, as pure functions of arrays."""
