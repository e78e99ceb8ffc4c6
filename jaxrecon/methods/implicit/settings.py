"""The method's settings, by topic. Defaults are Dual-S3D's on 3D-FRONT; moments are shares of the run."""

import dataclasses
from typing import Literal

from jaxrecon.config import require
from jaxrecon.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """From a picture to an object's code and to pixel-aligned features."""

    kind: Literal["dual", "resnet"] = "dual"
    """Dual-S3D's two paths, or SSR's ResNets."""
    picture: tuple[int, int] = (484, 648)
    """The height and width that it reads. A picture of another shape is padded, never squashed."""
    crop: bool = False
    """Whether it reads only the surroundings of each object, and not the whole picture."""
    width: int = 64
    """Channels of the first layer. Features have four times as many."""
    blocks: tuple[int, int] = (3, 3)
    """Of the convolution stages that read the picture."""
    region: int = 64
    """The side of the map that is cut out at an object's 2D box."""
    region_blocks: tuple[int, ...] = (10, 5)
    """Of the stages that read it: two of them for dual, and four for resnet."""
    code_size: int = 256
    features: Literal["both", "colour", "depth"] = "both"
    """Dual: whether the pixel-aligned features are a learned blend, or come from one path."""
    scan: bool = True
    """Dual: without the selective scan, attention blocks take the place of the mixer blocks."""
    depth_width: int = 1
    """Dual: channels between the two convolutions that read the depth prior."""
    windows: tuple[int, int] = (14, 7)
    heads: int = 8
    layer_scale: float = 1e-5
    drop_rate: float = 0.3
    """Dual: the stochastic depth of the last block."""
    detail: int = 0
    """Channels of a further map at the picture's own size, which also carries the picture's colours. 0 for none."""
    pretrained: str = ""
    """A ResNet-34 or a MambaVision-B, as a name on huggingface.co, a safetensors file or its folder. Empty for none."""

    def __post_init__(self) -> None:
        require(self, "width blocks region_blocks code_size depth_width windows heads", 1)
        require(self, "picture region", 16, 2048)
        require(self, "detail", 0)
        require(self, "layer_scale drop_rate", 0, 0.9)
        if len(self.region_blocks) != (stages := 2 if self.kind == "dual" else 4):
            raise InputError(f"A {self.kind} encoder needs {stages} numbers in the setting region_blocks.")
        if 8 * self.width % self.heads:
            raise InputError("The setting heads must divide 8 times the encoder's width.")

    @property
    def reads_prior(self) -> bool:
        return self.kind == "dual" and self.features != "colour"


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The signed distance network and the colour network."""

    width: int = 256
    layers: int = 8
    octaves: int = 6
    view_dependent: bool = True
    """Whether colour depends on the direction that a point is seen from."""
    colour_reads_pixels: bool = False
    """Whether the colour network reads the pixel-aligned features itself, and not only through the other network."""
    beta: float = 0.1
    """The softness that the surface starts with, in metres. It is learned."""

    def __post_init__(self) -> None:
        require(self, "width layers", 4)
        require(self, "octaves", 0, 10)
        require(self, "beta", 1e-4, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """Where the losses are taken, and their weights. A loss of weight 0 is not computed."""

    rays: int = 64
    """For each object."""
    surface_points: int = 30_000
    cube_points: int = 0
    """Further points anywhere in the cube, which keep empty space empty when there are few rays."""
    distance: float = 1.0
    smoothness: float = 0.01
    eikonal: float = 0.0
    colour: float = 0.1
    depth: float = 0.1
    relative_depth: float = 2.0
    """In place of depth, for data whose depth has no scale."""
    normal: float = 0.01
    silhouette: float = 0.0
    ramp: tuple[float, float] = (30 / 800, 80 / 800)
    """When the rendered losses start, and when they reach their weights."""

    def __post_init__(self) -> None:
        require(self, "rays surface_points", 1)
        require(self, "cube_points distance smoothness eikonal colour depth relative_depth normal silhouette", 0)
        require(self, "ramp", 0, 1)
