"""The protocol for photographs, which have no 3D truth: a prediction against the picture's own masks."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt8

from jaxrecon.evaluation.metrics import label_agreement
from jaxrecon.evaluation.protocol import Scores, is_failure
from jaxrecon.geometry.cameras import Camera
from jaxrecon.geometry.meshes import pad_rows
from jaxrecon.geometry.points import UNLABELLED
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render import Hard, Mesh, render_mesh

_DRAWN_SIDE = 256


def drawn_parts(mesh: PartMesh, size: int, drawn_side: int = _DRAWN_SIDE) -> Int[np.ndarray, "size size"] | None:
    """From its own camera: 0 on the background, else 1 + the part. None for a failure."""
    if is_failure(mesh) or not all(np.isfinite(x).all() for x in jax.tree.leaves(mesh.camera)):
        return None
    padded = Mesh(pad_rows(mesh.vertices), pad_rows(mesh.faces), pad_rows(mesh.part_weights))
    return np.asarray(
        _draw(
            padded,
            mesh.camera.resize((drawn_side, drawn_side)),
            size,
        )
    )


@functools.partial(jax.jit, static_argnums=2)
def _draw(mesh: Mesh, camera: Camera, size: int) -> Array:
    weights = render_mesh(mesh, camera, blend=Hard(), supersample=2).image
    weights = jax.image.resize(weights, (size, size, weights.shape[-1]), "bilinear", antialias=False)
    return jnp.where(weights.sum(-1) > 0.5, 1 + weights.argmax(-1), 0)


def score_masks(
    drawn: Int[np.ndarray, "size size"] | None, mask: UInt8[np.ndarray, "size size"], parts: np.ndarray | None
) -> Scores:
    """A failure is scored as an empty picture. Pixels of the mask whose part is not known do not count for parts."""
    predicted, inside = np.zeros(mask.shape, int) if drawn is None else drawn.astype(int), mask > 127
    union = ((predicted != 0) | inside).sum()
    scores = {"failed": drawn is None, "mask_iou": float(((predicted != 0) & inside).sum() / max(union, 1))}
    if parts is not None and parts[inside].any():
        known = ~inside | (parts > 0)
        true = np.where(inside, parts.astype(int) - 1, UNLABELLED)
        scores["part_iou"] = label_agreement(np.maximum(predicted - 1, UNLABELLED)[known], true[known])[1]
    return scores
