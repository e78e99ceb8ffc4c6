"""Varied chairs, tables, airplanes, mugs and birds with named parts. They are y-up and face +x."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import trimesh
from numpy.typing import ArrayLike

from jaxrecon.data import cub, shapenetpart
from jaxrecon.data.source import LabelledMesh, Source, Views, generator_for
from jaxrecon.data.views import VIEWS, render_views
from jaxrecon.errors import InputError
from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.points import LabelledPoints, to_unit_cube

type Pieces = Iterator[tuple[str, trimesh.Trimesh]]
PART_NAMES = shapenetpart.PART_NAMES | {"bird": cub.PARTS.names}
_SIDES = (-1, 1)
_TRUTH_POINTS = 4096


def slab(start: ArrayLike, end: ArrayLike, half_start: ArrayLike, half_end: ArrayLike | None = None) -> trimesh.Trimesh:
    """The hull of two boxes, given by their centres and half sides."""
    signs = np.array(list(itertools.product(_SIDES, repeat=3)))
    half_end = half_start if half_end is None else half_end
    return trimesh.convex.convex_hull(np.concatenate([start + signs * half_start, end + signs * half_end]))


def _lathe(
    profile: list[tuple[float, float]], axis: ArrayLike = (0, 1, 0), at: ArrayLike = (0, 0, 0)
) -> trimesh.Trimesh:
    """Turns (radius, height) pairs about `axis`."""
    upright = trimesh.geometry.align_vectors([0, 0, 1], axis)
    return trimesh.creation.revolve(profile, sections=24, transform=upright).apply_translation(at)


def _cylinder(radius: float, low: float, high: float, **placing: ArrayLike) -> trimesh.Trimesh:
    return _lathe([(0, low), (radius, low), (radius, high), (0, high)], **placing)


def legs(rng: np.random.Generator, depth: float, width: float, height: float) -> Pieces:
    """Four legs, two side panels or a pedestal, under a top of the given half sides."""
    style, half = rng.choice(["four", "panels", "pedestal"], p=[0.7, 0.15, 0.15]), rng.uniform(0.025, 0.05)
    if style == "four":
        splay = rng.uniform(1, 1.2)
        for x, z in itertools.product(_SIDES, repeat=2):
            top = np.array([x * (depth - half), height, z * (width - half)])
            yield "leg", slab(top, top * (splay, 0, splay), (half, 0, half))
    elif style == "panels":
        for z in _SIDES:
            yield "leg", slab((0, height, z * (width - half)), (0, 0, z * (width - half)), (depth, 0, half))
    else:
        yield "leg", _cylinder(1.5 * half, 0, height)
        yield "leg", _cylinder(min(depth, width) * rng.uniform(0.7, 1), 0, 0.04)


def chair(rng: np.random.Generator) -> Pieces:
    depth, width, height = rng.uniform(0.2, 0.3), rng.uniform(0.2, 0.38), rng.uniform(0.25, 0.48)
    cushion, back, lean = rng.uniform(0.025, 0.07), rng.uniform(0.3, 0.65), rng.uniform(0, 0.2)
    yield "seat", slab((0, height - cushion, 0), (0, height + cushion, 0), (depth, 0, width))
    thickness = rng.uniform(0.025, 0.05)
    foot = np.array([thickness - depth, height + cushion, 0])
    head = foot + np.array([-lean * back, back, 0])
    yield "back", slab(foot, head, (thickness, 0, width), (thickness, 0, width * rng.uniform(0.8, 1.05)))
    yield from legs(rng, depth, width, height - cushion)
    if rng.random() < 0.4:
        rest, half, solid = foot[1] + rng.uniform(0.14, 0.22), rng.uniform(0.025, 0.04), rng.random() < 0.5
        for z in (side * (width - half) for side in _SIDES):
            if solid:
                yield "arm", slab((0, foot[1], z), (0, rest, z), (depth, 0, half))
            else:
                yield "arm", slab((-depth, rest, z), (depth, rest, z), (0, half, half))
                yield "arm", slab((depth - half, foot[1], z), (depth - half, rest, z), (half, 0, half))


def table(rng: np.random.Generator) -> Pieces:
    depth, height, thickness = rng.uniform(0.22, 0.45), rng.uniform(0.3, 0.7), rng.uniform(0.03, 0.08)
    if rng.random() < 0.25:
        yield "top", _cylinder(depth, height, height + thickness)
        depth = width = 0.7 * depth
    else:
        width = depth * rng.uniform(1, 2)
        yield "top", slab((0, height, 0), (0, height + thickness, 0), (depth, 0, width))
    yield from legs(rng, 0.92 * depth, 0.92 * width, height)
    if rng.random() < 0.4:
        drawer = height * rng.uniform(0.65, 0.8)
        yield "support", slab((0, drawer, 0), (0, height, 0), (0.8 * depth, 0, 0.8 * width))


def _airplane(rng: np.random.Generator) -> Pieces:
    radius, span, sweep = rng.uniform(0.045, 0.085), rng.uniform(0.33, 0.55), rng.uniform(0, 0.28)
    profile = [(0, -0.5), (0.35 * radius, -0.48), (radius, -0.15), (radius, 0.3), (0.6 * radius, 0.44), (0, 0.5)]
    yield "body", _lathe(profile, axis=(1, 0, 0))
    root, chord, fin = (
        np.array([rng.uniform(0, 0.15), -0.3 * radius, 0]),
        rng.uniform(0.08, 0.15),
        rng.uniform(0.14, 0.24),
    )
    yield "tail", slab((-0.37, 0, 0), (-0.46, fin, 0), (0.08, 0, 0.012), (0.035, 0, 0.008))
    engines = rng.choice(3, p=[0.25, 0.55, 0.2])
    for side in _SIDES:
        tip = root + np.array([-sweep, 0.03, side * span])
        yield "wing", slab(root, tip, (chord, 0.016, 0), (0.35 * chord, 0.008, 0))
        yield "tail", slab((-0.4, 0, 0), (-0.46, 0.01, side * 0.35 * span), (0.06, 0.01, 0), (0.03, 0.008, 0))
        for share in (0.35, 0.62)[:engines]:
            yield "engine", _cylinder(0.03, 0, chord, axis=(1, 0, 0), at=root + share * (tip - root) - (0, 0.04, 0))


def _mug(rng: np.random.Generator) -> Pieces:
    rim, height, wall = rng.uniform(0.28, 0.42), rng.uniform(0.6, 1), rng.uniform(0.025, 0.045)
    base = rim * rng.uniform(0.7, 1.05)
    yield "body", _lathe([(0, 0), (base, 0), (rim, height), (rim - wall, height), (base - wall, wall), (0, wall)])
    reach, span, half = rng.uniform(0.18, 0.3), rng.uniform(0.22, 0.36), rng.uniform(0.025, 0.045)
    angles = np.linspace(0, np.pi, 9)
    level = 0.52 + span * np.cos(angles)
    out = base + level * (rim - base) + half - wall + reach * np.sin(angles) ** 0.7
    for start, end in itertools.pairwise(np.stack([-out, level * height, np.zeros_like(out)], axis=1)):
        yield "handle", slab(start, end, (half, half, 1.4 * half))


def _bird(rng: np.random.Generator) -> Pieces:
    def blob(centre: ArrayLike, semi_axes: ArrayLike, pitch: float = 0) -> trimesh.Trimesh:
        ball = trimesh.creation.icosphere(2).apply_scale(semi_axes)
        return ball.apply_transform(trimesh.transformations.rotation_matrix(pitch, (0, 0, 1))).apply_translation(centre)

    length, girth, pitch = rng.uniform(0.26, 0.34), rng.uniform(0.14, 0.2), rng.uniform(0.2, 0.5)
    along = np.array([np.cos(pitch), np.sin(pitch), 0])
    yield "body", blob((0, 0, 0), (length, girth, 0.9 * girth), pitch)
    skull, head = rng.uniform(0.08, 0.11), 0.85 * length * along + (0.04, rng.uniform(0.14, 0.24), 0)
    yield "neck", slab(0.65 * length * along, head, (0.075, 0, 0.065), (0.05, 0, 0.05))
    yield "head", blob(head, (1.15 * skull, skull, skull))
    yield "head", _lathe([(0, 0), (0.05, 0), (0, skull + rng.uniform(0.07, 0.14))], axis=(1, -0.1, 0), at=head)
    tip = -(length + rng.uniform(0.16, 0.3)) * along + (0, rng.uniform(0, 0.12), 0)
    yield "tail", slab(-0.8 * length * along, tip, (0, 0.05, 0.06), (0, 0.015, rng.uniform(0.05, 0.1)))
    stance = girth + rng.uniform(0.1, 0.2)
    for side in _SIDES:
        yield "wing", blob((-0.06, 0.01, 0.72 * side * girth), (0.8 * length, 0.55 * girth, 0.3 * girth), pitch)
        yield "leg", slab((0, -0.6 * girth, 0.06 * side), (0.04, -stance, 0.07 * side), (0.022, 0, 0.022))


_MAKERS: dict[str, Callable[[np.random.Generator], Pieces]] = {
    "airplane": _airplane,
    "bird": _bird,
    "chair": chair,
    "mug": _mug,
    "table": table,
}


def _surface(category: str, name: str) -> LabelledMesh:
    """The object that `name` stands for, which is the same every time."""
    return assembled(_MAKERS[category](generator_for(f"shape {name}")), PART_NAMES[category])


def assembled(named_pieces: Iterable[tuple[str, trimesh.Trimesh]], part_names: Sequence[str]) -> LabelledMesh:
    """As one mesh in the unit cube."""
    parts, pieces = zip(*named_pieces, strict=True)
    vertices, faces = trimesh.util.append_faces([x.vertices for x in pieces], [x.faces for x in pieces])
    labels = np.repeat([part_names.index(part) for part in parts], [len(piece.faces) for piece in pieces])
    return LabelledMesh(vertices=to_unit_cube(np.asarray(vertices)), faces=np.asarray(faces), labels=labels)


def _truth(category: str, name: str) -> LabelledPoints:
    return _surface(category, name).sample(_TRUTH_POINTS, generator_for(f"points {name}"))


def _bird_views(name: str, size: int) -> Views:
    """Like photographs: from any side, from above or below, tilted, and not quite centred."""
    rng = generator_for(f"cameras {name}")
    angles = (rng.uniform(low, high, VIEWS) for low, high in ((0, 360), (-10, 30), (-30, 30)))
    translation = rng.uniform((-0.04, -0.04, 2.15), (0.04, 0.04, 2.35), (VIEWS, 3))
    return render_views(_surface("bird", name), name, orbit(*angles, size=(size, size), translation=translation))


def procedural(category: str | None = None, count: int = 256) -> Source:
    """`count` training objects, and an eighth as many each for validation and for testing."""
    chosen = (category or "chair").lower()
    if chosen not in _MAKERS:
        raise InputError(f"Unknown category {category!r}. Procedural data has: {', '.join(_MAKERS)}.")
    counts = {"train": count, "val": max(count // 8, 1), "test": max(count // 8, 1)}
    return Source(
        kind="procedural",
        category=chosen,
        part_names=PART_NAMES[chosen],
        ids={split: [f"{chosen}-{split}-{index:05d}" for index in range(size)] for split, size in counts.items()},
        truth=functools.partial(_truth, chosen),
        surface=functools.partial(_surface, chosen),
        views=_bird_views if chosen == "bird" else None,
        on_ring=chosen != "bird",
    )
