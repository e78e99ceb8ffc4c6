"""Trees of many small arrays as single vectors. A call pays for each array, and an accelerator for each operation."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """A tree, with a vector for each type of number in it."""

    vectors: dict[str, Any]
    structure: Any = dataclasses.field(metadata={"static": True})
    leaves: tuple[tuple[str, tuple[int, ...]], ...] = dataclasses.field(metadata={"static": True})


def pack(tree: Any) -> Packed:
    """On the host, if all its arrays are there."""
    arrays, structure = jax.tree.flatten(tree)
    xp: Any = jnp if any(isinstance(x, jax.Array) for x in arrays) else np
    leaves = tuple((jnp.result_type(x).name, np.shape(x)) for x in arrays)
    vectors = {
        kind: xp.concatenate(
            [xp.ravel(x) for x, (own, _) in zip(arrays, leaves, strict=True) if own == kind], dtype=kind
        )
        for kind in dict(leaves)
    }
    return Packed(vectors, structure, leaves)


def unpack(tree: Any) -> Any:
    """With every `Packed` in it replaced by its tree."""

    def opened(node: Any) -> Any:
        if not isinstance(node, Packed):
            return node
        arrays, ends = [], dict.fromkeys(node.vectors, 0)
        for kind, shape in node.leaves:
            start, ends[kind] = ends[kind], ends[kind] + int(np.prod(shape))
            arrays.append(node.vectors[kind][start : ends[kind]].reshape(shape))
        return jax.tree.unflatten(node.structure, arrays)

    return jax.tree.map(opened, tree, is_leaf=lambda node: isinstance(node, Packed))


def on_host(tree: Any) -> Any:
    """Unpacked, as NumPy arrays."""
    return unpack(jax.device_get(tree))
