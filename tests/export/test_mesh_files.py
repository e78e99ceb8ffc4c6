import json
import os
import subprocess

import numpy as np
import pytest
import trimesh
from PIL import Image

from jaxrecon.errors import InputError
from jaxrecon.export.pictures import drawable
from jaxrecon.render import Hard, Mesh, Texture, render_mesh
from jaxrecon.verbs.model import Reconstruction
from tests.tiny import table_of_prisms, two_part_ball


def saveable(mesh):
    return Reconstruction(picture=np.zeros((8, 8, 3), np.uint8), **vars(mesh))


def read(path):
    """Each part, by the name of its node or of its OBJ object."""
    return trimesh.load_scene(path, process=False, split_objects=True, group_material=False).geometry


def drawn(mesh, camera):
    return render_mesh(mesh, camera, blend=Hard()).image[..., :3]


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
def test_a_textured_file_has_each_part_present_and_renders_like_the_mesh(suffix, tmp_path):
    mesh = saveable(two_part_ball())
    named = read(mesh.save(tmp_path / "new" / f"my ball #1{suffix}"))
    assert sorted(named) == ['<b>"low"', "höher"]
    assert named["höher"].vertices[:, 1].min() > -0.02

    parts = list(named.values())
    assert sum(len(part.faces) for part in parts) == len(mesh.faces)
    corners = np.concatenate([part.triangles for part in parts]).reshape(-1, 3)
    # In both formats, UVs of 0 and 1 are the texture's outer edges.
    texels = np.concatenate([part.visual.uv[part.faces] for part in parts]) * (8, 6) - 0.5
    image = getattr(parts[0].visual.material, "baseColorTexture" if suffix == ".glb" else "image")
    texture = Texture.from_corners(np.asarray(image)[..., :3] / 255, texels / (7, 5))
    back = Mesh(corners, np.arange(len(corners)).reshape(-1, 3), texture=texture)
    np.testing.assert_allclose(drawn(back, mesh.camera), drawn(drawable(mesh), mesh.camera), atol=3e-3)


@pytest.mark.parametrize("suffix", [".glb", ".obj"])
def test_solids_are_saved_watertight_and_coloured_without_the_absent_part(suffix, tmp_path):
    mesh = saveable(table_of_prisms())
    named = read(mesh.save(tmp_path / f"table{suffix}"))
    assert sorted(named) == ["leg", "top"]
    assert all(part.is_watertight for part in named.values())
    assert named["top"].volume == pytest.approx(0.8 * 0.1 * 0.6, rel=0.02)
    assert named["leg"].body_count == 2
    visual = named["top"].visual
    stored = visual.vertex_attributes["color"] if suffix == ".glb" else visual.vertex_colors
    assert np.abs(stored[:, :3] - np.array([255, 55 if suffix == ".glb" else 128, 0])).max() <= 1  # glTF's are linear.


def test_a_ply_states_its_up_axis_and_each_faces_part(tmp_path):
    mesh = saveable(two_part_ball())
    path = mesh.save(tmp_path / "ball.ply")
    header = path.read_bytes().partition(b"end_header")[0].decode()
    assert "up axis is +y" in header and json.dumps(['<b>"low"', "höher"]) in header
    back = trimesh.load_mesh(path, process=False)
    labels = back.metadata["_ply_raw"]["face"]["data"]["part"]
    assert back.area == pytest.approx(trimesh.Trimesh(mesh.vertices, mesh.faces).area, rel=1e-5)
    assert labels.sum() == (mesh.face_labels == 2).sum() and back.triangles_center[labels == 1, 1].min() > 0


def test_a_posed_mesh_looks_like_its_picture_from_the_front(tmp_path):
    mesh = saveable(two_part_ball())
    upright, posed = (read(mesh.save(tmp_path / f"{x}.glb", posed=x))["höher"].vertices for x in (False, True))
    seen = np.asarray(mesh.camera.to_camera(upright) - mesh.camera.translation)
    np.testing.assert_allclose(posed, seen * (1, -1, -1), atol=1e-5)


def test_a_gif_turns_and_other_suffixes_are_refused(tmp_path):
    mesh = saveable(table_of_prisms())
    with Image.open(mesh.save(tmp_path / "table.gif")) as gif:
        first = np.asarray(gif.convert("RGB"), float)
        gif.seek(7)
        assert gif.n_frames == 30 and np.abs(np.asarray(gif.convert("RGB")) - first).mean() > 3
    with pytest.raises(InputError, match=r"table\.stl"):
        mesh.save(tmp_path / "table.stl")


@pytest.mark.slow
@pytest.mark.skipif("GLTF_VALIDATOR" not in os.environ, reason="GLTF_VALIDATOR does not name npm's gltf-validator")
@pytest.mark.parametrize("make", [two_part_ball, table_of_prisms])
def test_a_glb_passes_the_khronos_validator(make, tmp_path):
    script = """require(process.env.GLTF_VALIDATOR).validateBytes(new Uint8Array(fs.readFileSync(process.argv[1])))
        .then(report => console.log(JSON.stringify(report.issues)))"""
    issues = json.loads(subprocess.check_output(["node", "-e", script, saveable(make()).save(tmp_path / "a.glb")]))
    assert issues["numErrors"] == issues["numWarnings"] == 0, issues["messages"]
