"""`jaxrecon.load`, and what the loaded model returns."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxrecon.config import TrainConfig
from jaxrecon.data.photographs import Framings, frame_picture
from jaxrecon.data.picture_files import PictureLike
from jaxrecon.data.rooms.photographs import Description, observe
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.export.glb import to_glb
from jaxrecon.export.pictures import picture_sheet
from jaxrecon.files import PathLike, absolute
from jaxrecon.methods import Weights
from jaxrecon.observation import Observation
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render import Hard, Mesh, render_mesh
from jaxrecon.training import run_folder
from jaxrecon.verbs.scenes import RESOLUTION, Scene, compose


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reconstruction(PartMesh):
    """A mesh with named parts, and the picture that it was made from."""

    picture: UInt8[np.ndarray, "size size 3"]  # As the model saw it. `camera` belongs to this crop.

    def save(self, path: PathLike) -> Path:
        """Writes a textured, y-up GLB with one named node a part."""
        path = absolute(path)
        if path.suffix.lower() != ".glb":
            raise InputError(f"A reconstruction is saved as GLB, so its name must end in .glb: {path.name} does not.")
        content = to_glb(self)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def sheet(self) -> Image.Image:
        """The picture beside the mesh, in colour and in parts, from two sides."""
        return picture_sheet([self.picture], [self])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """A run's newest checkpoint."""

    step: int
    config: TrainConfig = dataclasses.field(repr=False)
    data: DatasetInfo = dataclasses.field(repr=False)  # What it was trained on.
    method: Any = dataclasses.field(repr=False)  # A `Method`, or a `RoomMethod` if the data is of rooms.
    weights: Weights = dataclasses.field(repr=False)

    @overload
    def reconstruct(self, image: Observation, *, resolution: int = ..., coloured: bool = ...) -> Scene: ...

    @overload
    def reconstruct(self, image: PictureLike, mask: PictureLike | None = None) -> Reconstruction: ...

    def reconstruct(
        self, image: Any, mask: PictureLike | None = None, *, resolution: int = RESOLUTION, coloured: bool = True
    ) -> Reconstruction | Scene:
        """The object in a file, a Pillow image or a channels-last array (integers to 255, or floats to 1).

        Without `mask`, the picture needs a transparent or a plain background. A model of rooms takes an `Observation`
        instead, and returns a `Scene` whose meshes have `resolution` nodes a side.
        """
        if self.data.rooms:
            return compose(self.method, self.weights, self.data.rooms, image, resolution, coloured)
        return self.reconstruct_best(frame_picture(image, mask, self.data))

    def observe(
        self,
        image: PictureLike,
        objects: Description,
        *,
        prior: PictureLike | None = None,
        depth_model: str | None = None,
    ) -> Observation:
        """A photograph of a room, with a camera and 3D boxes that are estimated as far as `objects` does not give them.

        Args:
            objects: A JSON file or its content, `{"objects": [{"category": "chair", "box": [left, top, right,
                bottom]}]}`, or a folder of masks that are named after their categories.
            prior: Relative inverse depth, as an array, a `.npy` file or a grey picture.
            depth_model: In place of `prior`: an ONNX estimator, as a file or a name on huggingface.co.
        """
        if not self.data.rooms:
            raise InputError("This model is of single objects. Pass the picture to `reconstruct`.")
        return observe(image, objects, self.data.rooms, prior, depth_model)

    def reconstruct_best(self, framings: Framings) -> Reconstruction:
        """From the framing whose outline the model explains best. At a wrong zoom it may take a back for a front."""
        results = self.reconstruct_prepared(list(framings.pictures))
        if len(results) == 1:
            return results[0]
        pairs = zip(results, framings.masks, strict=True)
        return max(pairs, key=lambda pair: _overlap(*pair))[0]

    def reconstruct_prepared(self, pictures: Sequence[np.ndarray]) -> list[Reconstruction]:
        """In batches, from pictures that are already like the training pictures, such as a data set's."""
        meshes = self.method.reconstruct(self.weights, np.stack(pictures))
        return [Reconstruction(picture=picture, **vars(mesh)) for picture, mesh in zip(pictures, meshes, strict=True)]


def _overlap(mesh: PartMesh, mask: UInt8[np.ndarray, "size size"]) -> float:
    """The intersection over union of the mesh's silhouette and `mask`."""
    drawn = 255 * np.asarray(
        render_mesh(Mesh(mesh.vertices, mesh.faces), mesh.camera, blend=Hard(), supersample=2).alpha
    )
    return float(np.minimum(drawn, mask).sum() / max(np.maximum(drawn, mask).sum(), 1))


def load(run: PathLike) -> Model:
    """Opens a run, finished or not, on whatever devices there are. It needs neither its data nor a download."""
    folder = absolute(run)
    config, data = run_folder.describe(folder)
    weights, step = run_folder.load_weights(folder)
    return Model(step=step, config=config, data=data, method=config.method.build(data), weights=jax.device_put(weights))
