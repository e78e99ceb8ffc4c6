"""Edits of what one part model has reconstructed. Each returns a new object, with the first one's camera."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxrecon.errors import InputError
from jaxrecon.geometry.points import nearest
from jaxrecon.geometry.prisms import Prisms
from jaxrecon.part_mesh import PartMesh
from jaxrecon.part_solids import PartSolids


def interpolate[Mesh: PartMesh](first: Mesh, second: PartMesh, share: float = 0.5) -> Mesh:
    """The object `share` of the way from the first to the second, in shape, parts and colour."""
    if not 0 <= share <= 1:
        raise InputError(f"The share must be from 0 to 1, got {share}.")
    _check_alike(first, second)
    return _blended(first, second, np.full(len(first.solids.labels if first.solids else first.vertices), share))


def take_part[Mesh: PartMesh](mesh: Mesh, donor: PartMesh, part: str) -> Mesh:
    """With the donor's part, where the donor has it. If the donor has none, solids lose theirs."""
    _check_alike(mesh, donor)
    label = _label_of(mesh, part)
    if mesh.solids:
        return _blended(mesh, donor, np.float32(mesh.solids.labels == label))
    return _blended(mesh, donor, np.float32((mesh.labels == label) | (donor.labels == label)))


def resize_part[Mesh: PartMesh](mesh: Mesh, part: str, factor: float | tuple[float, float, float]) -> Mesh:
    """By one factor, or by one for each of x, y and z, about the middle of where the part meets the others."""
    label, scale = _label_of(mesh, part), np.asarray(factor, np.float32)
    if scale.shape not in ((), (3,)) or not (np.isfinite(scale) & (scale > 0)).all():
        raise InputError(f"The factor must be one positive number or three, got {factor}.")
    own = mesh.labels == label
    if not own.any():
        raise InputError(f"This object has no {part}.")
    on_seam = mesh.faces[own[mesh.faces].any(axis=1) & ~own[mesh.faces].all(axis=1)]
    anchor = mesh.vertices[on_seam.ravel() if len(on_seam) else own].mean(axis=0)
    if mesh.solids is None:
        return dataclasses.replace(mesh, vertices=anchor + (mesh.vertices - anchor) * np.where(own[:, None], scale, 1))
    scales, (centres, slabs) = np.where((mesh.solids.labels == label)[:, None], scale, 1), mesh.solids.prisms
    prisms = Prisms(anchor + (centres - anchor) * scales, slabs / scales[:, None])
    return _with_solids(mesh, mesh.solids._replace(prisms=prisms))


def _label_of(mesh: PartMesh, part: str) -> int:
    if part not in mesh.part_names:
        raise InputError(f"There is no part {part!r}, only {', '.join(mesh.part_names)}.")
    return mesh.part_names.index(part)


def _check_alike(first: PartMesh, second: PartMesh) -> None:
    def layout(mesh: PartMesh) -> Any:
        return mesh.part_names, jax.tree.map(np.shape, mesh.solids or (mesh.vertices, mesh.texture))

    if layout(first) != layout(second):
        raise InputError("Both objects must come from the same model.")


def _mix(shares: Float[np.ndarray, "..."], first: ArrayLike, second: ArrayLike) -> np.ndarray:
    shares = shares.reshape(shares.shape + (1,) * (np.ndim(first) - shares.ndim))
    return ((1 - shares) * first + shares * second).astype(np.float32)


def _blended[Mesh: PartMesh](first: Mesh, second: PartMesh, shares: Any) -> Mesh:
    """`shares` are the second's: of each prism, or of each vertex."""
    if first.solids and second.solids:
        mixed = jax.tree.map(lambda *pair: _mix(shares, *pair), first.solids[:-1], second.solids[:-1])
        return _with_solids(first, PartSolids._make((*mixed, first.solids.labels)))
    fields: dict[str, Any] = {
        name: _mix(shares, getattr(first, name), getattr(second, name))
        for name in ("vertices", "part_weights", "colours")
    }
    if first.texture is not None and second.texture is not None and first.uv is not None:
        height, width = first.texture.shape[:2]
        texels = np.stack(np.meshgrid(np.linspace(0, 1, width), np.linspace(1, 0, height), [0]), -1).reshape(-1, 3)
        corner = nearest(texels, np.pad(first.uv.reshape(-1, 2), ((0, 0), (0, 1))))[1]
        fields["texture"] = _mix(
            shares[first.faces.ravel()[corner]].reshape(height, width), first.texture, second.texture
        )
    return dataclasses.replace(first, **fields)


def _with_solids[Mesh: PartMesh](mesh: Mesh, solids: PartSolids) -> Mesh:
    return dataclasses.replace(mesh, **vars(PartMesh.of_solids(solids, mesh.part_names, mesh.camera)))
