import dataclasses

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from jaxrecon.data.procedural import procedural
from jaxrecon.evaluation import metrics, poses, protocol
from jaxrecon.evaluation.alignment import fit_icp, transform
from jaxrecon.evaluation.masks import score_masks
from jaxrecon.geometry.cameras import orbit
from jaxrecon.geometry.points import LabelledPoints
from tests.tiny import blank_mesh

CHAIRS = procedural("chair", 1)


def test_chamfer_values_match_the_authors_before_and_after_icp(peer):
    case = peer("metrics_parts")
    truth, points = LabelledPoints(case["truth"], case["truth_labels"]), case["prediction"]
    assert metrics.chamfer_l1(points, truth.points) == pytest.approx(case["chamfer_l1"], abs=1e-6)
    parts = metrics.part_chamfer(LabelledPoints(points, case["prediction_labels"]), truth)
    np.testing.assert_allclose(list(parts.by_part.values()), case["per_part"], atol=1e-6)
    assert parts.released == pytest.approx(case["released_part_chamfer"], abs=1e-6)

    missing = metrics.part_chamfer(LabelledPoints(points, case["prediction_labels_missing"]), truth)
    np.testing.assert_allclose(list(missing.by_part.values())[:3], case["per_part_missing"], atol=1e-6)
    assert missing.released == pytest.approx(case["released_part_chamfer_missing"], abs=1e-6)
    assert missing.released < parts.released  # The released formula rewards dropping a part;
    assert missing.mean > parts.mean  # ours does not.

    aligned = LabelledPoints(transform(points, fit_icp(points, truth.points)), case["prediction_labels"])
    assert metrics.chamfer_l1(aligned.points, truth.points) == pytest.approx(case["icp_chamfer_l1"], abs=1e-4)
    assert metrics.part_chamfer(aligned, truth).released == pytest.approx(case["icp_released_part_chamfer"], abs=1e-4)


def test_chamfer_matches_all_pairs():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(70, 3)), rng.normal(size=(50, 3))
    distances = cdist(first, second)
    assert metrics.chamfer_l1(first, second) == pytest.approx(5 * (distances.min(0).mean() + distances.min(1).mean()))


def test_icp_undoes_a_stretch_a_turn_and_a_shift():
    truth = CHAIRS.truth("one").points[:1000]
    points = (truth @ Rotation.from_euler("y", 12, degrees=True).as_matrix() + 0.04) * (1.15, 0.9, 1.0)
    assert np.abs(transform(points, fit_icp(points, truth)) - truth).max() < 0.01


def test_label_agreement_on_a_case_worked_by_hand():
    accuracy, iou = metrics.label_agreement(np.array([0, 0, 1, 3]), np.array([0, 1, 1, 1]))
    assert (accuracy, iou) == (0.5, pytest.approx((1 / 2 + 1 / 3 + 0) / 3))


def test_azimuth_errors_ignore_one_offset_across_the_wrap_but_not_outliers():
    true = np.array([-170, -20, 0, 90, 175.0])
    errors = poses.azimuth_errors((true + 179 + [0, 2, -3, 0, 180]) % 360, true)
    np.testing.assert_allclose(errors, [0, 2, 3, 0, 180], atol=1e-9)


def perfect_mesh(name, camera):
    surface = CHAIRS.surface(name)
    weights = np.zeros((len(surface.vertices), 4))
    weights[surface.faces, surface.labels[:, None]] = 1
    return blank_mesh(vertices=surface.vertices, faces=surface.faces, part_weights=weights, camera=camera)


def test_the_true_shape_scores_well_whichever_way_the_model_faces_it():
    mesh = perfect_mesh("one", orbit(130.0, size=(8, 8)))
    turned = dataclasses.replace(mesh, vertices=mesh.vertices @ Rotation.from_euler("y", -90, degrees=True).as_matrix())
    placed = protocol.in_true_frame(turned, orbit(40.0, size=(8, 8)))
    np.testing.assert_allclose(placed.vertices, mesh.vertices, atol=1e-5)
    scores = protocol.score_shape(placed, CHAIRS.truth("one"), np.random.default_rng(0), 1000)
    other = protocol.score_shape(placed, CHAIRS.truth("another"), np.random.default_rng(0), 1000)
    assert scores["chamfer_l1"] < 0.1 < other["chamfer_l1"]
    assert (scores["failed"], scores["part_miss_rate"]) == (False, 0)


@pytest.mark.parametrize("factor", [0, np.nan])
def test_a_mesh_without_a_surface_is_a_failure_that_stays_in_the_mean(factor):
    mesh = perfect_mesh("one", orbit(0.0, size=(8, 8)))
    broken = dataclasses.replace(mesh, vertices=mesh.vertices * factor)
    scores = protocol.score_shape(broken, CHAIRS.truth("one"), np.random.default_rng(0))
    summary = protocol.summarise([scores | {"azimuth_error": 180}])
    assert (summary["count"], summary["failed"], summary["part_accuracy"], summary["part_miss_rate"]) == (1, 1, 0, 1)
    assert min(summary[name] for name in ("chamfer_l1", "part_chamfer_l1", "released_part_chamfer_l1")) > 0.8


def test_pose_errors_ignore_one_turn_of_the_world():
    rng = np.random.default_rng(0)
    azimuth, elevation, roll = rng.uniform((0, -10, -30), (360, 40, 30), (21, 3)).T
    true = np.asarray(orbit(azimuth, elevation, roll, size=(8, 8)).rotation)
    elevation[0], roll[1] = elevation[0] + 7, roll[1] - 12
    predicted = np.array(orbit(azimuth + 100, elevation, roll, size=(8, 8)).rotation)
    predicted[2] = np.nan
    errors = [[row[name] for name in poses.ERRORS] for row in poses.score_poses(predicted, true)]
    np.testing.assert_allclose(errors, [[0, 7, 0, 7], [0, 0, 12, 12], [180] * 4, *[[0] * 4] * 18], atol=0.2)


def test_f_score_and_mask_scores_on_cases_worked_by_hand():
    assert metrics.Gaps(np.array([0, 0, 1, 1]), np.array([0, 1, 1, 1])).f_score(0.5) == pytest.approx(1 / 3)
    mask, parts = np.uint8([[255, 255, 255, 255, 0, 0]]), np.uint8([[1, 1, 2, 0, 0, 0]])
    scores = score_masks(np.array([[1, 2, 2, 1, 1, 0]]), mask, parts)
    assert (scores["mask_iou"], scores["part_iou"]) == (0.8, pytest.approx((1 / 3 + 1 / 2) / 2))
    assert score_masks(None, mask, parts) == {"failed": True, "mask_iou": 0, "part_iou": 0}
