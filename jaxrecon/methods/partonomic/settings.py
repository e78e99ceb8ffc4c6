"""The method's settings, by topic. Defaults are the paper's chair recipe; moments are shares of the run."""

import dataclasses
from typing import Literal

from jaxrecon.config import require
from jaxrecon.errors import InputError
from jaxrecon.methods.multiplex import MultiplexConfig
from jaxrecon.nn.vgg import DEFAULT_WEIGHTS


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """The networks and their sizes."""

    encoder: Literal["resnet18", "plain"] = "resnet18"
    encoder_width: int = 64
    """Channels of the encoders' first layer."""
    shared_encoder: bool = False
    """Whether the shape encoder also does the work of the scale encoder and the U-Net."""
    one_encoder: bool = False
    """Whether the shape encoder also feeds the scale and the pose heads, as in Unicorn and AST."""
    pretrained: str = ""
    """ResNet-18 weights that the encoders start from: such as timm/resnet18.a1_in1k on huggingface.co, or a folder."""
    feature_width: int = 0
    """Of a linear layer after the shape encoder. 0 for none."""
    refinement: Literal["part_transformer", "part_codes", "vertex_transformer", "none"] = "part_transformer"
    """What moves the template's vertices further: a field a part, with its code from a transformer or from the global
    feature; one field with a code a vertex, as in AST; or nothing."""
    texture: Literal["transformer", "generator"] = "transformer"
    """The generator is Unicorn's, and reads the global feature."""
    attention: Literal["partonomic", "ast"] = "partonomic"
    """Whose transformer layers and pixel encoders."""
    head_width: int = 128
    """Of the perceptrons that give codes, scale and poses."""
    template_field_width: int = 512
    part_field_width: int = 128
    field_octaves: int = 0
    """Sines and cosines of each coordinate that the fields also read. They bring out thin parts in fewer steps."""
    transformer_width: int = 128
    transformer_heads: int = 8
    dropout: float = 0.1
    texture_grid: int = 32
    """Texture tokens a side. The map has twice as many texels a side."""
    texture_from_mean_colour: bool = False
    """Whether the texture is predicted as a change to the object's mean colour, which a short run would learn late."""
    uniform_initial_parts: bool = False
    """Whether all parts start equally likely at every vertex."""

    def __post_init__(self) -> None:
        require(self, "encoder_width head_width template_field_width part_field_width", 1)
        require(self, "transformer_width transformer_heads texture_grid", 1)
        require(self, "field_octaves", 0, 10)
        require(self, "feature_width", 0)
        require(self, "dropout", 0, 0.9)
        if self.transformer_width % (2 * self.transformer_heads):
            raise InputError("The setting transformer_width must be a multiple of twice transformer_heads.")
        if self.texture == "generator" and self.texture_grid.bit_count() != 1:
            raise InputError("For the texture generator, the setting texture_grid must be a power of two.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShapeConfig:
    """The template and its freedom."""

    semi_axes: tuple[float, float, float] = (0.4, 0.28, 0.28)
    """Of the ellipsoid that every shape starts from."""
    level: int = 2
    """Of the coarse icosphere. The mesh is one subdivision finer: 642 vertices for level 2."""
    subdivide: bool = True
    """Whether the template's fields move the coarse icosphere, which is then subdivided, or the fine one at once."""
    scale_range: float = 0.5
    """Each axis is scaled by up to this much more or less than 1."""
    symmetric: bool = False
    """Whether shape, parts and texture are mirrored in z."""
    mirrors: Literal["z", "xz", "xz_and_diagonals"] = "z"
    """If symmetric: x also makes shape and parts the same from front and back, and the diagonals from four sides."""
    span_unseen: bool = False
    """Whether, in a reconstruction, surface that training cannot see is drawn taut between the surface that it can."""
    label_unseen: bool = False
    """Whether, in a reconstruction, surface that training cannot see takes the parts of the nearest that it can."""

    def __post_init__(self) -> None:
        require(self, "semi_axes", 0.01)
        require(self, "level", 1, 5)
        require(self, "scale_range", 0, 1)

    def is_mirrored_in(self, mirror: Literal["x", "z", "diagonals"]) -> bool:
        return self.symmetric and mirror in self.mirrors


@dataclasses.dataclass(frozen=True, kw_only=True)
class PoseConfig(MultiplexConfig):
    """The camera multiplex. Angles are in degrees."""

    known: bool = False
    """Whether to train with the data's cameras. The pose network then learns from them, in the 3D steps."""
    reduction: int = 1
    """Pose steps compare pictures that are so many times smaller a side."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "reduction", 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageConfig:
    """When things change, as shares of the run."""

    milestones: tuple[float, float, float] = (14 / 55, 28 / 55, 42 / 55)
    """When the codes grow. The neighbour loss starts at the first."""
    shape_code_sizes: tuple[int, int, int, int] = (0, 2, 8, 32)
    texture_code_sizes: tuple[int, int, int, int] = (2, 8, 32, 32)
    scale_from: float = 3 / 55
    shape_from: float = 0.0
    translation_from: float = 0.0
    pose_heads_from: float = 0.0
    """Until then the candidate cameras stay where they start, and only the choice among them is learned."""
    flat_texture_until: float = 14 / 55
    flat_texture_chance: float = 0.2
    """Of a later step drawing each object in one colour."""
    flat_texture_chance_until: float = 1.0
    rare_pose_from: float = 1.0
    """When pose steps stop being every second step."""
    rare_pose_every: int = 2

    def __post_init__(self) -> None:
        require(self, "milestones scale_from pose_heads_from rare_pose_from", 0, 1)
        require(
            self, "shape_from translation_from flat_texture_until flat_texture_chance flat_texture_chance_until", 0, 1
        )
        require(self, "shape_code_sizes", 0)
        require(self, "texture_code_sizes", 1)
        require(self, "rare_pose_every", 2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LossConfig:
    """Weights of the losses. A loss of weight 0 is not computed."""

    colour: float = 1.0
    mask: float = 1.0
    part: float = 1.0
    perceptual: float = 10.0
    normal: float = 0.01
    laplacian: float = 0.01
    shape_swap: float = 1.0
    texture_swap: float = 1.0
    pose_prior: float = 0.5
    pose_confidence: float = 0.0
    """Of a cost for certainty among the candidates, which keeps a picture from settling on its first guess."""
    coarse: float = 0.0
    """Of the colour, silhouette and smoothness losses of the mesh before its refinement, as in AST."""
    outline: float = 0.0
    """Of AST's cross-entropy and IoU, on the silhouettes and on a saliency map."""
    shading: float = 0.0
    """Of the pattern of light and dark. For objects of one colour, lit from above and from the camera."""
    reach: float = 0.0
    """Of a pull on the vertices nearest to uncovered pixels of the mask, which acts further than soft edges do."""
    chamfer: float = 100.0
    """With 3D supervision."""
    chamfer_points: int = 2048
    masked_colour: bool = True
    """Whether colours are compared after each picture is multiplied by its silhouette."""
    masked_perceptual: bool = False
    masked_parts: bool = False
    swap_masks: bool = True
    """Whether the swaps also compare silhouettes."""
    least_angle: float = 10.0
    """Degrees between a picture's viewpoint and its neighbour's. Nearer views teach nothing about depth."""
    paired_views: bool = False
    """Whether the swaps use another view of the same object, in place of a neighbour."""
    part_balance: float = 0.0
    """From 0, where all of a picture's pixels count equally in the part loss, to 1, where all its parts do."""
    solid_masks: bool = False
    """Whether a partly covered pixel counts as covered. Otherwise the best match for a thin leg is often no leg."""
    sigma: float = 1e-4
    """The rasterizer's softness."""
    bank_size: int = 1024
    """Recent pictures among which neighbours are sought."""
    vgg: str = DEFAULT_WEIGHTS
    """VGG16's name on huggingface.co, or a folder with its model.safetensors."""

    def __post_init__(self) -> None:
        require(self, "colour mask part perceptual normal laplacian shape_swap texture_swap", 0)
        require(self, "pose_prior pose_confidence coarse outline shading reach chamfer", 0)
        require(self, "chamfer_points", 16, 2048)
        require(self, "least_angle", 0, 170)
        require(self, "part_balance", 0, 1)
        require(self, "sigma", 1e-8, 1)
        require(self, "bank_size", 1)
