"""The renderer's named input arrays, and their checks."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxrecon.render.layout import MAX_FACES, MAX_PIXELS
from jaxrecon.render.textures import Texture

type Inputs = dict[str, Array]

# The axes of one picture's share of each array. Any before them are batch axes.
ITEM_AXES = {"points": 2, "faces": 2, "attributes": 2, "normals": 2, "texture": 3, "uv": 2, "uv_faces": 2}
_COLUMNS = {"points": 3, "faces": 3, "normals": 3, "uv": 2, "uv_faces": 3}


def checked(size: tuple[int, int], texture: Texture | None = None, **given: Any) -> Inputs:
    """The arrays that were given, as float32 and int32, or a `ValueError` that says which one is wrong."""
    if texture is not None:
        uv_faces = given["faces"] if texture.faces is None else texture.faces
        given |= {"texture": texture.image, "uv": texture.uv, "uv_faces": uv_faces}
    arrays = {name: x if isinstance(x, jax.Array) else np.asarray(x) for name, x in given.items() if x is not None}
    if len(size) != 2 or min(size) < 1 or math.prod(size) > MAX_PIXELS:
        raise ValueError(f"size must be (height, width) with 1 to {MAX_PIXELS:,} pixels, got {size}.")
    for name, array in arrays.items():
        if array.ndim < ITEM_AXES[name] or _COLUMNS.get(name) not in (None, array.shape[-1]):
            wanted = f"{'height, width' if name == 'texture' else 'rows'}, {_COLUMNS.get(name, 'channels')}"
            raise ValueError(f"{name} must have the shape [..., {wanted}], got {array.shape}.")
    for name, other in (("attributes", "points"), ("normals", "points"), ("uv_faces", "faces")):
        if name in arrays and arrays[name].shape[-2] != arrays[other].shape[-2]:
            raise ValueError(f"{name} has {arrays[name].shape[-2]} rows, but {other} has {arrays[other].shape[-2]}.")
    if arrays["faces"].shape[-2] > MAX_FACES:
        raise ValueError(f"At most {MAX_FACES:,} faces can be drawn, got {arrays['faces'].shape[-2]:,}.")
    for name, table in (("faces", "points"), ("uv_faces", "uv")):
        if name in arrays:
            _check_indices(name, arrays[name], table, arrays[table].shape[-2])
    return {name: jnp.asarray(x, jnp.int32 if name.endswith("faces") else jnp.float32) for name, x in arrays.items()}


def _check_indices(name: str, indices: Any, table: str, rows: int) -> None:
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise ValueError(f"{name} must hold integers, got {indices.dtype}.")
    if indices.size and not isinstance(indices, jax.core.Tracer):
        low, high = np.asarray(indices).min(), np.asarray(indices).max()
        if low < 0 or high >= rows:
            raise ValueError(f"{name} holds indices from {low} to {high}, but {table} has {rows} rows, counted from 0.")


def batch_shape(inputs: Inputs) -> tuple[int, ...]:
    """The batch axes that all the arrays broadcast to."""
    return jnp.broadcast_shapes(*(array.shape[: -ITEM_AXES[name]] for name, array in inputs.items()))


def existing_faces(inputs: Inputs) -> Array:
    """Traced indices could not be checked, so a face that names a missing vertex becomes padding."""
    faces = inputs["faces"]
    return jnp.where(((faces >= 0) & (faces < inputs["points"].shape[-2])).all(-1, keepdims=True), faces, 0)
