"""The method's settings, by topic. Moments are shares of the run."""

import dataclasses
from typing import Literal

from jaxrecon.config import require
from jaxrecon.errors import InputError


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """The networks and their sizes."""

    encoder: Literal["resnet18", "plain"] = "resnet18"
    encoder_width: int = 64
    head_width: int = 128
    """Of the perceptrons that give the code, the colours and the poses."""
    decoder_width: int = 512
    """Of the perceptron that turns a code into prisms."""

    def __post_init__(self) -> None:
        require(self, "encoder_width head_width decoder_width", 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShapeConfig:
    """The prisms that each part is made of."""

    mirrors: Literal["none", "z", "xz"] = "z"
    """z makes left and right the same, and x also front and back."""
    centred: int = 4
    """Prisms of each part that lie across the mirrors."""
    mirrored: int = 6
    """Prisms of each part that lie anywhere, each with its mirror images."""
    sides: int = 16
    """Of each prism. A multiple of 4."""
    thinnest: float = 0.03
    """The least width of a prism. An object is about 1 across."""

    def __post_init__(self) -> None:
        require(self, "centred", 1, 64)
        require(self, "mirrored", 0, 64)
        require(self, "sides", 4, 64)
        require(self, "thinnest", 0.02, 0.2)
        if self.sides % 4:
            raise InputError(f"The setting sides must be a multiple of 4, got {self.sides}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageConfig:
    """When things change."""

    milestones: tuple[float, float, float] = (0.08, 0.16, 0.3)
    """When the code grows. The neighbour loss starts at the first, and opacities are learned from then on."""
    code_sizes: tuple[int, int, int, int] = (0, 2, 8, 32)
    cameras_move_from: float = 0.04
    turn_from: float = 0.0
    """Until then the prisms stay upright."""
    rare_search_from: float = 0.3
    """Until then every step tries all candidate cameras."""
    rare_search_every: int = 3

    def __post_init__(self) -> None:
        require(self, "milestones cameras_move_from turn_from rare_search_from", 0, 1)
        require(self, "code_sizes", 0)
        require(self, "rare_search_every", 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """Where the losses are taken, and their weights."""

    rays: int = 1536
    """For each picture."""
    search_rays: int = 256
    """For each candidate camera."""
    softness: tuple[float, float] = (0.02, 0.006)
    """Of outlines, in picture widths: at the start, and from the last milestone on."""
    mask: float = 1.0
    part: float = 1.0
    reach: float = 15.0
    """Of a pull on the nearest prism of the right part, from however far."""
    late_reach: float = 0.3
    """The share of that which is left late in a run. All of it would keep stray prisms between the true ones."""
    colour: float = 0.3
    swap: float = 0.4
    """Of the same losses on a neighbour's picture."""
    presence: float = 0.1
    """Of the prediction of which parts an object has."""
    joints: float = 0.15
    """Of the gaps that keep the object from being in one piece."""
    part_joints: float = 0.0
    """The same for each part by itself, which suits a handle and not legs."""
    area: float = 0.005
    """Of the prisms' surface, which removes what no picture asks for."""
    tilt: float = 0.15
    """Of the prisms' rotations."""
    pose: float = 0.05
    """Of the candidates' probabilities against how well they fit."""
    temperature: float = 0.02
    """A candidate whose loss is so much higher should be e times less probable."""
    balance: float = 0.01
    """How fast a candidate that is chosen more than its share becomes dearer."""
    detour: float = 0.1
    """In picture widths: how much farther away a transparent prism counts as for `reach`."""
    thin_emphasis: float = 1.5
    """How much more a pixel of a thin structure counts than one on any other border."""
    least_angle: float = 10.0
    """Degrees between a picture's viewpoint and its neighbour's."""
    bank_size: int = 4096
    """Recent pictures among which neighbours are sought."""

    def __post_init__(self) -> None:
        require(self, "rays search_rays thin_emphasis bank_size", 1)
        require(self, "softness temperature", 1e-4)
        require(self, "mask part reach colour swap presence joints part_joints area tilt pose balance detour", 0)
        require(self, "late_reach", 0, 1)
        require(self, "least_angle", 0, 170)
