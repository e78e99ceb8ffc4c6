"""`jaxrecon.load`, and what the loaded model returns."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from jaxrecon.config import TrainConfig
from jaxrecon.data.photographs import Framings, frame_picture
from jaxrecon.data.picture_files import PictureLike
from jaxrecon.data.rooms.photographs import Description, observe
from jaxrecon.dataset_info import DatasetInfo
from jaxrecon.errors import InputError
from jaxrecon.export.pictures import picture_sheet
from jaxrecon.export.saving import notebook_bundle, save_mesh
from jaxrecon.files import PathLike, absolute
from jaxrecon.methods import Weights
from jaxrecon.observation import Observation
from jaxrecon.part_mesh import PartMesh
from jaxrecon.render import Hard, Mesh, render_mesh
from jaxrecon.runtime import keep_compiled_code
from jaxrecon.training import run_folder
from jaxrecon.training.checkpoints import Choice, load_weights
from jaxrecon.verbs.scenes import RESOLUTION, Scene, compose


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Reconstruction(PartMesh):
    """A mesh with named parts, and the picture that it was made from."""

    picture: UInt8[np.ndarray, "size size 3"]  # As the model saw it. `camera` belongs to this crop.

    def save(self, path: PathLike, posed: bool = False) -> Path:
        """As `.glb` or `.obj` with a named mesh for each part, as `.ply`, or as a turntable in `.gif`. y is up.

        A mesh stands upright or, if `posed`, is turned so that a look along -z gives the picture's view.
        """
        return save_mesh(self, absolute(path), np.diag([1, -1, -1]) @ self.camera.rotation if posed else None)

    def sheet(self) -> Image.Image:
        """The picture beside the mesh, in colour and in parts, from two sides."""
        return picture_sheet([self.picture], [self])

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return notebook_bundle(self, self.sheet())


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """One checkpoint of a run."""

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
        pictures, masks = framings
        if len(pictures) == 1:
            return self.reconstruct_prepared([pictures[0]])[0]
        if hasattr(self.method, "silhouettes"):
            best = _best_overlap(self.method.silhouettes(self.weights, pictures), masks)
            return self.reconstruct_prepared([pictures[best]])[0]
        results = self.reconstruct_prepared(list(pictures))
        return results[_best_overlap(np.stack([_silhouette(result) for result in results]), masks)]

    def reconstruct_prepared(self, pictures: Sequence[np.ndarray]) -> list[Reconstruction]:
        """In batches, from pictures that are already like the training pictures, such as a data set's."""
        meshes = self.method.reconstruct(self.weights, np.stack(pictures))
        return [Reconstruction(picture=picture, **vars(mesh)) for picture, mesh in zip(pictures, meshes, strict=True)]


def _silhouette(mesh: PartMesh) -> Any:
    return render_mesh(Mesh(mesh.vertices, mesh.faces), mesh.camera, blend=Hard(), supersample=2).alpha


def _best_overlap(drawn: Float[np.ndarray, "n size size"], masks: UInt8[np.ndarray, "n size size"]) -> int:
    """Which has the highest intersection over union."""
    shared, either = (combine(255 * drawn, masks).sum((1, 2)) for combine in (np.minimum, np.maximum))
    return int((shared / np.maximum(either, 1)).argmax())


def load(run: PathLike, checkpoint: Choice = "newest") -> Model:
    """Opens a run, finished or not, on whatever devices there are. It needs neither its data nor a download.

    `checkpoint` is `newest`, `best` for the highest validation score, or a step.
    """
    keep_compiled_code()
    folder = absolute(run)
    config, data = run_folder.describe(folder)
    weights, step = load_weights(folder, checkpoint)
    return Model(step=step, config=config, data=data, method=config.method.build(data), weights=jax.device_put(weights))
