"""A user's labelled meshes. Most are a box whose top is a lid."""

import numpy as np
import pytest
import trimesh
from PIL import Image

import jaxrecon
from jaxrecon.data.dataset import Dataset
from jaxrecon.data.meshes import meshes
from jaxrecon.data.views import render_views, ring_of_cameras
from jaxrecon.errors import InputError
from tests.data import layouts
from tests.data.layouts import write

CORNERS = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.3, 0.3) for z in (-0.2, 0.2)])
QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (2, 3, 7, 6), (0, 4, 5, 1), (0, 2, 6, 4), (1, 5, 7, 3)])
LID = 2
TRIANGLES = QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)


def rows(prefix, table):
    return "".join(f"{prefix}{' '.join(map(str, row))}\n" for row in table)


def obj(vertices=CORNERS, faces=QUADS + 1):
    return rows("v ", vertices) + rows("f ", faces)


def off(vertices=CORNERS, faces=QUADS):
    return f"OFF\n{len(vertices)} {len(faces)} 0\n" + rows("", vertices) + rows("", [(len(x), *x) for x in faces])


def ply():
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    head = f"element vertex 8\n{axes}element face 6\nproperty list uchar int vertex_indices\nend_header\n"
    return f"ply\nformat ascii 1.0\n{head}" + rows("", CORNERS) + rows("4 ", QUADS)


def glb():
    """The lid is placed by its parent's transform."""
    scene, lid = trimesh.Scene(), np.arange(12) // 2 == LID
    scene.add_geometry(trimesh.Trimesh(CORNERS, TRIANGLES[~lid]), node_name="Body.001")
    scene.graph.update("lid", matrix=trimesh.transformations.scale_and_translate(2, (0, 5, 0)))
    scene.add_geometry(trimesh.Trimesh((CORNERS - (0, 5, 0)) / 2, TRIANGLES[lid]), "panel", parent_node_name="lid")
    return scene.export(file_type="glb")


def in_turn(keyword, first, second):
    return rows("v ", CORNERS) + "".join(
        f"{keyword} {second if index == LID else first}\n" + rows("f ", [quad + 1]) for index, quad in enumerate(QUADS)
    )


BY_QUAD, BY_TRIANGLE = ([1 + (index // share == LID) for index in range(6 * share)] for share in (1, 2))
MIXED = [*TRIANGLES[:2], *QUADS[1:]]
FILES = {
    "quads.obj": (obj(), BY_QUAD),
    "triangles.obj": (obj(faces=TRIANGLES + 1), BY_TRIANGLE),
    "relative.obj": ("".join(obj(CORNERS[quad], [(-4, -3, -2, -1)]) for quad in QUADS), BY_QUAD),
    "windows.obj": ("\ufeff" + obj().replace("\n", " \r\n"), BY_QUAD),
    "materials.obj": (in_turn("usemtl", "z", "a"), BY_QUAD),
    "unused.obj": (obj([(9, 9, 9), *CORNERS, *CORNERS], QUADS + 2 + 8 * (np.arange(6)[:, None] % 2)), BY_QUAD),
    "flipped.obj": (obj(faces=QUADS[:, ::-1] + 1), BY_QUAD),
    "degenerate.obj": (obj(faces=[*(QUADS + 1), (1, 1, 8)]), [*BY_QUAD, 2]),
    "groups.obj": (in_turn("g", "body", "lid"), None),
    "objects.obj": (in_turn("o", "Body", "lid.002"), None),
    "quads.off": (off(), BY_QUAD),
    "mixed.off": (off(faces=MIXED), [1, *BY_QUAD]),
    "windows.off": ("\ufeff" + off().replace("\n", " \r\n\r\n"), BY_QUAD),
    "repeated.off": (off(CORNERS[TRIANGLES.ravel()], np.arange(36).reshape(-1, 3)), BY_TRIANGLE),
    "quads.ply": (ply(), BY_QUAD),
    "scene.glb": (glb(), None),
}


def folder_with(tmp_path, name, content, labels=None, listing="body\nlid\n"):
    root = write(tmp_path / "mine" / "parts.txt", listing).parent
    (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    if labels:
        write((root / name).with_suffix(".seg"), labels)
    return root


def only_surface(source):
    return source.surface(source.ids["train"][0])


def assert_is_the_box(mesh):
    points, labels = mesh.sample(3000, np.random.default_rng(0))
    np.testing.assert_allclose([mesh.vertices.min(0), mesh.vertices.max(0)], CORNERS[[0, -1]], atol=1e-6)
    assert trimesh.triangles.area(mesh.vertices[mesh.faces]).sum() == pytest.approx(2.48, abs=1e-4)
    np.testing.assert_array_equal(labels, points[:, 1] > 0.3 - 1e-6)


@pytest.mark.parametrize("name", FILES)
def test_labels_follow_their_faces_however_the_mesh_is_saved(tmp_path, name):
    source = meshes(folder_with(tmp_path, name, *FILES[name]))
    assert source.part_names == ("body", "lid")
    assert_is_the_box(only_surface(source))


def test_without_a_list_the_parts_are_the_groups_or_the_labels_that_occur(tmp_path):
    for name, parts in (("groups.obj", ("body", "lid")), ("quads.off", ("part 1", "part 2"))):
        (folder_with(tmp_path / name, name, *FILES[name]) / "parts.txt").unlink()
        assert meshes(tmp_path / name).part_names == parts
        assert_is_the_box(only_surface(meshes(tmp_path / name)))


def test_labels_may_count_from_zero_or_belong_to_vertices(tmp_path):
    assert_is_the_box(only_surface(meshes(folder_with(tmp_path, "a.obj", obj(), [x - 1 for x in BY_QUAD]))))
    by_vertex = np.repeat(BY_QUAD, 4).tolist()
    assert_is_the_box(only_surface(meshes(folder_with(tmp_path, "a.obj", FILES["relative.obj"][0], by_vertex))))


def test_open_and_flipped_surfaces_show_from_both_sides(tmp_path):
    def masks(faces):
        surface = only_surface(meshes(folder_with(tmp_path, "a.obj", obj(faces=faces + 1), BY_QUAD[: len(faces)])))
        return render_views(surface, "a", ring_of_cameras(32)).masks

    np.testing.assert_allclose(masks(QUADS[:, ::-1]), masks(QUADS), atol=64)
    assert masks(QUADS[:-1]).sum() == pytest.approx(masks(QUADS).sum(), rel=0.01)


def test_textures_are_drawn_and_a_missing_one_is_a_warning(tmp_path, caplog):
    # The top of the texture is red, and so is the top of the box.
    text = "mtllib a.mtl\nusemtl paint\n" + rows("v ", CORNERS) + rows("vt ", [(0.5, 0.5 + y) for y in CORNERS[:, 1]])
    root = folder_with(tmp_path, "a.obj", text + rows("f ", [[f"{k}/{k}" for k in x] for x in QUADS + 1]), BY_QUAD)
    write(root / "a.mtl", "newmtl paint\nKd 0 0 0\nmap_Kd maps\\a.png\n")
    assert_is_the_box(only_surface(meshes(root)))
    assert "a.png" in caplog.text
    write(root / "maps" / "a.png", np.uint8([[(255, 0, 0)], [(0, 0, 255)]]))
    image = render_views(only_surface(meshes(root)), "a", ring_of_cameras(32)).images[0]
    assert (image[11, 16].argmax(), image[21, 16].argmax()) == (0, 2)


@pytest.mark.parametrize(
    ("name", "content", "labels", "message"),
    [
        ("a.obj", obj().replace("0.5", "nan", 1), BY_QUAD, "NaN"),
        ("a.obj", obj(0 * CORNERS), BY_QUAD, "no face with any area"),
        ("a.obj", obj(CORNERS[:7]), BY_QUAD, "does not list"),
        ("a.obj", obj(), BY_QUAD[1:], "5 labels, but its mesh has 6 faces"),
        ("a.obj", obj(), [1, 1, 2, 1, 1, 7], "has the label 7"),
        ("a.obj", in_turn("g", "body", "lidd"), None, "the group 'lidd'"),
        ("a.glb", glb(), BY_TRIANGLE, "Name its nodes"),
        ("a.glb", glb()[:100], None, "Cannot read the mesh"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_a_mesh_that_cannot_be_used_is_refused_by_name(tmp_path, name, content, labels, message):
    with pytest.raises(InputError, match=message) as error:
        only_surface(meshes(folder_with(tmp_path, name, content, labels)))
    assert str(tmp_path / "mine" / "a.") in str(error.value)


def test_millimetres_z_up_and_a_far_origin_are_recorded(tmp_path):
    in_file = 1000 * CORNERS[:, [2, 0, 1]] * (-1, -1, 1) + 5e5
    root = folder_with(tmp_path, "a.obj", obj(in_file), BY_QUAD)
    assert_is_the_box(only_surface(meshes(root, up="z", front="-y")))
    jaxrecon.prepare_data("meshes", tmp_path / "out", source=root, size=32, up="z", front="-y")
    record = Dataset(tmp_path / "out").objects("train")[0]
    lid = trimesh.transform_points(record["points"][record["labels"] == 1], record["to_source"])
    np.testing.assert_allclose([lid.min(0), lid.max(0)], 5e5 + np.array([(-200, -500, 300), (200, 500, 300)]), atol=3)


def test_real_labelled_chairs_agree_with_their_views(references, tmp_path):
    root = layouts.unpack(references, "coseg_chairs", tmp_path)
    write(root / "parts.txt", "back\nseat\nlegs\n")
    info = jaxrecon.prepare_data("meshes", tmp_path / "out", source=root, count=3)
    assert (info.part_names, info.objects) == (("back", "seat", "legs"), {"train": 3, "val": 1, "test": 1})
    layouts.assert_views_show_their_objects(Dataset(tmp_path / "out"), "train", least_agreement=0.9)
    for record in Dataset(tmp_path / "out").objects("train"):
        back, seat, legs = (record["points"][record["labels"] == part, 1].mean() for part in range(3))
        assert back > seat > legs
    assert Image.open(tmp_path / "out" / "contact_sheet.png").width > 1000
