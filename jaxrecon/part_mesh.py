"""What a part method makes of one picture."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxrecon.geometry.cameras import Camera
from jaxrecon.part_solids import PartSolids


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PartMesh:
    """A textured mesh with named parts. It is y-up, about 1 across, and faces the same way for every picture."""

    vertices: Float[np.ndarray, "v 3"]
    faces: Int[np.ndarray, "f 3"]
    part_weights: Float[np.ndarray, "v parts"]  # Each row sums to 1.
    part_names: tuple[str, ...]
    texture: Float[np.ndarray, "height width 3"] | None = None  # Without one, the vertices' colours are drawn.
    uv: Float[np.ndarray, "f 3 2"] | None = None  # At each corner, in the convention of `jaxrecon.render.Texture`.
    colours: Float[np.ndarray, "v 3"]  # The texture at each vertex.
    camera: Camera  # Sees the mesh as the picture shows it.
    solids: PartSolids | None = None  # If it has them, the mesh is the surface of their union.
    in_data_frame: bool = False  # Whether it was predicted in the frame of the 3D truth, and not in one of its own.

    @staticmethod
    def of_solids(solids: PartSolids, part_names: tuple[str, ...], camera: Camera) -> "PartMesh":
        """The surface of their union."""
        vertices, faces, labels, colours = solids.surface()
        weights = np.eye(len(part_names), dtype=np.float32)[labels]
        named = {"part_weights": weights, "part_names": part_names}
        return PartMesh(vertices=vertices, faces=faces, colours=colours, camera=camera, solids=solids, **named)

    @property
    def labels(self) -> Int[np.ndarray, " v"]:
        """Each vertex's most likely part, as an index of `part_names`."""
        return self.part_weights.argmax(axis=1)

    @property
    def face_labels(self) -> Int[np.ndarray, " f"]:
        """The most likely part at each face's centre."""
        return self.part_weights[self.faces].sum(axis=1).argmax(axis=1)

    def __repr__(self) -> str:
        parts = [self.part_names[label] for label in np.unique(self.face_labels)]
        return f"{type(self).__name__}({len(self.vertices)} vertices, {len(self.faces)} faces, parts {parts})"
