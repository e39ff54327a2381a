import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from nnunet_ext.evaluation import detection
from nnunet_ext.evaluation.detection import Detection
from nnunet_ext.evaluation.lesions import size_class
from nnunet_ext.evaluation.metrics import score_arrays
from nnunet_ext.evaluation.settings import MetricSettings


def lesions(reference, prediction, **settings):
    return score_arrays(reference * 2, prediction * 2, (1, 1, 2), settings=MetricSettings(**settings)).lesions


def line(text):
    return np.array([[[character == "#" for character in text]]])


def test_the_pieces_of_a_split_count_together():
    scores = lesions(line("##########"), line("####..####"))
    assert [(one.jaccard, one.pieces, one.merged, one.volume_mm3) for one in scores.references] == [(0.8, 2, False, 20)]
    assert scores.detection["iou50"] == Detection(references=1, detected=1, false_positives=0)


def test_a_merge_gives_a_lesion_no_credit_for_its_neighbour():
    scores = lesions(line("############....###"), line("###################"))
    assert [(one.jaccard, one.merged) for one in scores.references] == [(12 / 16, True), (3 / 7, True)]
    assert [found.detected for found in scores.detection.values()] == [2, 1]


def test_an_iou_of_exactly_a_half_is_not_above_it():
    scores = lesions(line("####...."), line("##.....#"))
    assert scores.detection == {"iou0": Detection(1, 1, 1), "iou50": Detection(1, 0, 2)}
    assert [found.f1 for found in scores.detection.values()] == [pytest.approx(2 / 3), 0]


def test_finding_a_lesion_that_is_left_out_is_neither_true_nor_false():
    assert lesions(line("##..###"), line("##.....")).detection["iou0"] == Detection(1, 0, 0)
    assert lesions(line("##..###"), line("##....."), min_lesion_voxels=1).detection["iou0"] == Detection(2, 1, 0)


def test_only_the_largest_false_positives_are_listed_and_all_are_counted(monkeypatch):
    monkeypatch.setattr(detection, "LISTED_FALSE_POSITIVES", 2)
    scores = lesions(line("........"), line("#.###.##"))
    assert [one.voxels for one in scores.false_positives] == [3, 2]
    assert scores.detection["iou0"].false_positives == 3


def test_size_classes_at_their_limits():
    assert [*map(size_class, (244.51, 244.52, 1895.6548, 1895.66))] == ["small", "medium", "medium", "large"]


@given(st.integers(0, 2**32), st.sampled_from([6, 18, 26]))
def test_agrees_with_the_rule_spelled_out_and_ignores_numbering(seed, connectivity):
    reference, prediction = np.random.default_rng(seed).random((2, 7, 9, 11)) < 0.12
    neighbours = ndimage.generate_binary_structure(3, {6: 1, 18: 2, 26: 3}[connectivity])
    (numbers, count), (pieces, _) = (ndimage.label(mask, neighbours) for mask in (reference, prediction))
    expected = []
    for lesion in (numbers == number for number in range(1, count + 1)):
        touching = np.isin(pieces, pieces[lesion]) & prediction & ~(reference & ~lesion)
        if lesion.sum() >= 3:
            expected.append((lesion.sum(), (touching & lesion).sum() / (touching | lesion).sum()))

    scores = lesions(reference, prediction, connectivity=connectivity)
    assert [(one.voxels, one.jaccard) for one in scores.references] == sorted(expected, reverse=True)
    assert lesions(np.flip(reference), np.flip(prediction), connectivity=connectivity) == scores
