from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from label_maps import SPACING, liver
from medpy.metric import binary
from monai import metrics as monai
from scipy import ndimage

from nnunet_ext.errors import UserError
from nnunet_ext.evaluation import distances
from nnunet_ext.evaluation.labels import Labels
from nnunet_ext.evaluation.metrics import score_arrays
from nnunet_ext.evaluation.settings import MetricSettings


@st.composite
def mask_pairs(draw):
    """From speckle to blobs, dense to sparse, touching the borders, in either memory order."""
    generator = np.random.default_rng(draw(st.integers(0, 2**32)))
    shape = generator.integers(2, 28, 3)
    masks = []
    for _ in range(2):
        field = ndimage.gaussian_filter(generator.normal(size=shape), generator.choice([0, 1, 3]))
        masks.append(
            np.asarray(
                field >= np.quantile(field, generator.choice([0.3, 0.8, 0.995])), order=draw(st.sampled_from("CF"))
            )
        )
    return *masks, tuple(generator.uniform(0.4, 5, 3).tolist())


def test_the_worked_value():
    reference = np.zeros((20, 20, 50), np.uint8)
    reference[2:12, 2:12, 2:12] = 1
    prediction = reference.copy()
    prediction[5:9, 5:9, 40:43] = 1
    scores = score_arrays(reference, prediction, (1, 1, 1)).structures["liver"]
    assert (scores.hd, scores.hd95, scores.hd95_max) == (31, 0, 30)
    assert (scores.assd, scores.rmsd) == pytest.approx((1.2941, 6.2334), abs=1e-4)
    assert (scores.dice, scores.voe, scores.rvd) == pytest.approx((2000 / 2048, 48 / 1048, 0.048))
    assert (scores.reference_ml, scores.prediction_ml) == pytest.approx((1, 1.048))


@pytest.mark.parametrize("small_cost", [0, 10**12], ids=["transform", "tree"])
@given(mask_pairs())
def test_both_ways_to_the_distances_agree_with_medpy(small_cost, pair):
    reference, prediction, spacing = pair
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "_SMALL_COST", small_cost)
        scores = asdict(score_arrays(reference, prediction, spacing).structures["liver"])
    directed = getattr(binary, "__surface_distances")
    pooled = np.concatenate([directed(prediction, reference, spacing), directed(reference, prediction, spacing)])
    expected = {
        "dice": binary.dc(prediction, reference),
        "jaccard": binary.jc(prediction, reference),
        "precision": binary.precision(prediction, reference),
        "recall": binary.recall(prediction, reference),
        "rvd": binary.ravd(prediction, reference),
        "hd": binary.hd(prediction, reference, spacing),
        "hd95": binary.hd95(prediction, reference, spacing),
        "assd": binary.assd(prediction, reference, spacing),
        "rmsd": np.sqrt(np.mean(pooled**2)),
    }
    assert {key: scores[key] for key in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(mask_pairs(), st.sampled_from([0.0, 2.0, 5.0]))
def test_agrees_with_monai(pair, tolerance):
    reference, prediction, spacing = pair
    scores = score_arrays(reference, prediction, spacing, settings=MetricSettings(tolerance_mm=tolerance))
    masks = [torch.from_numpy(mask)[None, None] for mask in (prediction, reference)]
    common = {"include_background": True, "spacing": spacing}
    expected = [
        monai.compute_hausdorff_distance(*masks, percentile=95, **common),
        monai.compute_average_surface_distance(*masks, symmetric=True, **common),
        monai.compute_surface_dice(*masks, [tolerance], **common),
    ]
    ours = scores.structures["liver"]
    assert [ours.hd95_max, ours.assd, ours.nsd] == pytest.approx([value.item() for value in expected], rel=1e-4)


def test_many_far_points_leave_the_tree_for_the_transform(monkeypatch):
    reference, prediction = np.zeros((2, 100, 20, 20), np.uint8)
    reference[:3, :3, :3] = prediction[90:, 10:, 10:] = 1
    by_tree = score_arrays(reference, prediction, SPACING).structures["liver"]
    monkeypatch.setattr(distances, "_FAR_POINT_COST", 10**9)
    assert asdict(score_arrays(reference, prediction, SPACING).structures["liver"]) == pytest.approx(asdict(by_tree))
    assert by_tree.hd == pytest.approx(binary.hd(prediction, reference, SPACING))


@pytest.mark.parametrize("gap", [0, 40], ids=["speckle all around", "speckle beyond the window's reach"])
def test_a_small_structure_in_dense_speckle(monkeypatch, gap):
    monkeypatch.setattr(distances, "_SMALL_COST", 0)
    reference = np.zeros((200, 12, 12), bool)
    reference[10:40, 4:8, 4:8] = True
    prediction = np.random.default_rng(0).random(reference.shape) < 0.3
    prediction[:gap] = False
    scores = score_arrays(reference, prediction, (1, 1, 1)).structures["liver"]
    assert scores.assd == pytest.approx(binary.assd(prediction, reference))


def test_the_liver_includes_its_tumours():
    scores = score_arrays(liver(), liver(tumor=False), SPACING)
    assert scores.structures["liver"].dice == 1
    assert scores.tumor_burden == (72 / 840, 0)


def test_one_empty_mask_scores_zero_and_two_are_undefined():
    missed = score_arrays(liver(), liver(tumor=False), SPACING).structures["tumor"]
    assert (missed.dice, missed.voe, missed.nsd, missed.rvd, missed.hd, missed.precision) == (0, 1, 0, -1, None, None)
    for scores in score_arrays(*np.zeros((2, 3, 3, 3)), SPACING).structures.values():
        assert (scores.dice, scores.voe, scores.nsd, scores.assd) == (None,) * 4


def test_a_spacing_rounded_to_single_precision_stays_within_the_tolerance():
    settings = MetricSettings(tolerance_mm=0.8)
    assert score_arrays(liver(), liver(1), np.float32(SPACING), settings=settings).structures["liver"].nsd == 1


def test_voxels_with_the_ignore_label_do_not_count():
    reference, prediction = liver(), liver()
    reference[18:], prediction[20:] = 3, 2
    labels = Labels.parse("liver=1,tumor=2,ignore=3")
    scores = score_arrays(reference, prediction, SPACING, reference_labels=labels)
    assert [one.dice for one in scores.structures.values()] == [1, 1]


@pytest.mark.parametrize(
    ("prediction", "spacing", "message"),
    [
        (liver()[1:], SPACING, "shapes"),
        (liver(), (1, 0, 1), "spacing"),
        (liver(), (1, 1), "spacing"),
        (liver() / 3, SPACING, "prediction is not a label map"),
        (np.minimum(liver(), 1) * 255, SPACING, "holds 255.*--prediction-labels"),
    ],
)
def test_bad_arrays_are_refused(prediction, spacing, message):
    with pytest.raises(UserError, match=message):
        score_arrays(liver(), prediction, spacing)
