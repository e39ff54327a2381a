import math

import numpy as np
import pytest
from label_maps import SPACING, liver

from nnunet_ext.evaluation.metrics import score_arrays
from nnunet_ext.evaluation.summary import METRICS, summarize


def summary_of(*pairs):
    return summarize({str(number): score_arrays(*pair, SPACING) for number, pair in enumerate(pairs)})


def test_each_convention_for_empty_masks():
    healthy = liver(tumor=False)
    summary = summary_of((liver(), liver(3)), (liver(), healthy), (healthy, liver()), (healthy, healthy))
    tumor = summary.structures["tumor"]
    assert tumor.metrics_where_present["dice"].mean == 0.5 / 2
    assert tumor.metrics["dice"].mean == 0.5 / 3
    assert tumor.dice_lits == 1.5 / 4
    assert tumor.dice_global == 72 / (4 * 72)
    assert (tumor.cases_present, tumor.cases_missed, tumor.cases_false_positive, tumor.cases_both_empty) == (2, 1, 1, 1)
    assert tumor.false_positive_ml == pytest.approx(0.144)
    assert tumor.metrics["hd"].mean == pytest.approx((2.4 + 2 * math.hypot(19.2, 20, 30)) / 3)
    assert tumor.metrics["dice"].sd == pytest.approx(np.std([0.5, 0, 0], ddof=1))
    assert summary.tumor_burden_rmse == pytest.approx(72 / 840 / math.sqrt(2))
    assert summary.detection["iou0"].false_positives_per_case == 1 / 4
    assert (summary.by_size["small"].dice.mean, summary.by_size["small"].recall) == (0.25, {"iou0": 0.5, "iou50": 0})
    assert summary.by_size["large"].dice.mean is None


def test_missing_a_structure_never_beats_finding_it_in_the_farthest_corner():
    far = liver(tumor=False)
    far[-1, -1, -1] = 2
    poor, missing = (
        summary_of((liver(), liver(1)), (liver(), prediction)).structures["tumor"].metrics
        for prediction in (far, liver(tumor=False))
    )
    for key, metric in METRICS.items():
        assert metric.better * missing[key].mean <= metric.better * poor[key].mean
    assert missing["hd95"].mean > poor["hd95"].mean
