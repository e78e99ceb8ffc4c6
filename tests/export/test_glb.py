import io

import numpy as np
import trimesh

from jaxrecon.export.glb import to_glb
from jaxrecon.geometry.cameras import orbit
from jaxrecon.methods.partonomic.settings import ShapeConfig
from jaxrecon.methods.partonomic.template import template_for
from jaxrecon.render import Hard, Mesh, Texture, render_mesh
from tests.tiny import blank_mesh


def test_a_glb_has_a_named_node_for_each_part_present_and_renders_like_the_mesh():
    _, fine, uv = template_for(ShapeConfig())
    mesh = blank_mesh(
        vertices=fine.vertices,
        faces=fine.faces,
        part_weights=np.eye(3)[2 * (fine.vertices[:, 1] > 0.05)],
        part_names=('<b>"low"', "absent", "höher"),
        texture=np.random.default_rng(0).random((6, 8, 3)),
        uv=uv,
        camera=orbit(10.0, size=(48, 48)),
    )
    scene = trimesh.load_scene(io.BytesIO(to_glb(mesh)), "glb", process=False)
    assert sorted(scene.graph.nodes_geometry) == ['<b>"low"', "höher"]
    assert scene.geometry["höher"].vertices[:, 1].min() > -0.02

    parts = list(scene.geometry.values())
    assert sum(len(part.faces) for part in parts) == len(mesh.faces)
    corners = np.concatenate([part.triangles for part in parts]).reshape(-1, 3)
    # In glTF, UVs of 0 and 1 are the texture's outer edges.
    texels = np.concatenate([part.visual.uv[part.faces] for part in parts]) * (8, 6) - 0.5
    texture = Texture.from_corners(
        np.asarray(parts[0].visual.material.baseColorTexture)[..., :3] / 255, texels / (7, 5)
    )
    read = Mesh(corners, np.arange(len(corners)).reshape(-1, 3), texture=texture)
    own = Mesh(mesh.vertices, mesh.faces, texture=Texture.from_corners(mesh.texture, mesh.uv))
    np.testing.assert_allclose(*(render_mesh(x, mesh.camera, blend=Hard()).image for x in (read, own)), atol=3e-3)
