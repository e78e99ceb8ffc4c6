import dataclasses

import numpy as np
import pytest

from jaxrecon import InputError, interpolate, resize_part, take_part
from jaxrecon.export.pieces import pieces_of
from jaxrecon.render.textures import sample_texture
from tests.tiny import table_of_prisms, two_part_ball


def extents(mesh):
    return {name: np.ptp(piece.vertices, axis=0) for name, piece in pieces_of(mesh).items()}


def test_solids_are_interpolated_lent_and_resized():
    plain, heavy = table_of_prisms(), table_of_prisms(width=1.0, leg=0.2, shelf=True)
    widths = [extents(interpolate(plain, heavy, share))["top"][0] for share in (0, 0.4, 1)]
    assert widths[::2] == pytest.approx([0.8, 1.0], abs=1e-3) and 0.85 < widths[1] < 0.9

    lent = extents(take_part(plain, heavy, "leg"))
    assert (lent["top"][0], lent["leg"][2]) == pytest.approx((0.8, 0.2), abs=1e-3) and "shelf" not in lent
    assert "shelf" in extents(take_part(plain, heavy, "shelf"))

    pieces = pieces_of(resize_part(plain, "leg", (1, 1.5, 1)))
    heights = pieces["leg"].vertices[:, 1]
    assert np.ptp(heights) == pytest.approx(0.78, abs=1e-3) and 0.2 < heights.max() < 0.3  # They still meet the top.
    np.testing.assert_array_equal(pieces["top"].vertices, pieces_of(plain)["top"].vertices)


def test_meshes_are_interpolated_lent_and_resized():
    small = dataclasses.replace(two_part_ball(), texture=np.zeros((6, 8, 3)))
    large = dataclasses.replace(small, vertices=2 * small.vertices, texture=np.ones((6, 8, 3)))
    between, upper = interpolate(small, large, 0.25), small.labels == 2
    np.testing.assert_allclose(between.vertices, 1.25 * small.vertices, atol=1e-6)
    np.testing.assert_allclose(between.texture, 0.25)

    lent = take_part(small, large, "höher")
    np.testing.assert_allclose(lent.vertices, np.where(upper[:, None], large.vertices, small.vertices))
    painted = np.asarray(sample_texture(lent.texture[None], np.int32(0), lent.uv.mean(axis=1)))[:, 0]
    heights = small.vertices[small.faces, 1].mean(axis=1)
    assert painted[heights > 0.2].min() > 0.9 and painted[heights < -0.1].max() < 0.1

    taller = resize_part(small, "höher", (1, 2, 1))
    assert np.ptp(taller.vertices[upper], axis=0) == pytest.approx(np.ptp(small.vertices[upper], axis=0) * (1, 2, 1))
    np.testing.assert_allclose(taller.vertices[~upper], small.vertices[~upper], atol=1e-6)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: interpolate(table, two_part_ball()), "same model"),
        (lambda table: interpolate(table, table, 2), "from 0 to 1"),
        (lambda table: take_part(table, table, "legs"), "only top, leg, shelf"),
        (lambda table: resize_part(table, "shelf", 2), "has no shelf"),
        (lambda table: resize_part(table, "leg", (1, 0, 1)), "positive"),
    ],
)
def test_an_edit_that_makes_no_sense_is_refused(edit, message):
    with pytest.raises(InputError, match=message):
        edit(table_of_prisms())
