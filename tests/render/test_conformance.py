"""Against the outputs of PyTorch3D 0.7.4."""

import jax
import numpy as np
import pytest

from jaxrecon.render import Layered, Softmax, Texture, rasterize, visible_faces

LAYERED = ["furniture", "intersecting", "nonsquare", "perspective", "texture", "wide_sigma"]


@pytest.mark.parametrize("name", [*(f"raster_layered_{case}" for case in LAYERED), "raster_softmax"])
def test_values_and_gradients_match_pytorch3d(peer, name):
    case = peer(name)
    blend = Layered()
    if "gamma" in case:
        blend = Softmax(gamma=float(case["gamma"]), near=float(case["znear"]), far=float(case["zfar"]))

    def objective(inputs):
        picture = rasterize(
            inputs["points"],
            case["faces"],
            inputs.get("attributes"),
            size=tuple(case["size"]),
            sigma=float(case["sigma"]),
            perspective=bool(case["perspective"]),
            texture=Texture(inputs["texture"], inputs["uv"]) if "uv" in inputs else None,
            blend=blend,
            background=case.get("background"),
        )
        return (picture.image * case["cotangent_image"]).sum() + (
            picture.alpha * case["cotangent_alpha"]
        ).sum(), picture

    inputs = {key: value for key, value in case.items() if f"grad_{key}" in case}
    gradients, picture = jax.jit(jax.grad(objective, has_aux=True))(inputs)
    np.testing.assert_allclose(picture.image, case["image"], atol=2e-4, rtol=0)
    np.testing.assert_allclose(picture.alpha, case["alpha"], atol=2e-4, rtol=0)
    for key, gradient in gradients.items():
        expected = case[f"grad_{key}"]
        np.testing.assert_allclose(gradient, expected, atol=1e-3 * np.abs(expected).max(), rtol=0)


def test_visible_faces_match_pytorch3d(peer):
    case = peer("raster_hard")
    seen = visible_faces(case["points"], case["faces"], tuple(case["size"]))
    np.testing.assert_array_equal(seen.face_index, case["face_index"])
    np.testing.assert_allclose(seen.depth, case["depth"], atol=1e-5)
    np.testing.assert_allclose(seen.barycentrics, case["barycentrics"], atol=1e-4)
