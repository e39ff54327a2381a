import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_maps import SPACING, liver
from scipy import stats

from nnunet_ext.evaluation.metrics import score_arrays
from nnunet_ext.evaluation.statistics import cases_needed, compare_with_baseline, holm, paired_difference


def verdicts(**shifts):
    methods = {
        name: {str(case): score_arrays(liver(), liver(shift), SPACING) for case, shift in enumerate(own)}
        for name, own in shifts.items()
    }
    return [verdict for verdict in compare_with_baseline(methods)[1] if verdict.structure == "liver"]


@given(st.integers(0, 2**32), st.integers(2, 70))
def test_both_tests_agree_with_scipy(seed, count):
    values, baseline = np.random.default_rng(seed).random((2, count))
    difference = paired_difference(values, baseline)
    assert difference.p_t == pytest.approx(stats.ttest_rel(values, baseline).pvalue)
    assert difference.p_wilcoxon == pytest.approx(stats.wilcoxon(values, baseline).pvalue)


def test_ties_and_zeros_are_exact():
    differences = np.array([0, 1, 1, 1, -1, 2, 2, 3])
    expected = stats.wilcoxon(differences, method=stats.PermutationMethod()).pvalue
    assert paired_difference(differences, np.zeros(8)).p_wilcoxon == pytest.approx(expected)


def test_the_interval_is_scipys_bootstrap_and_repeats():
    values = np.random.default_rng(0).exponential(size=30)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=1).confidence_interval
    difference = paired_difference(values, np.zeros(30))
    assert difference.interval == pytest.approx(tuple(expected), abs=0.03)
    assert difference == paired_difference(values, np.zeros(30))


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert holm([0.7, 0.8]) == [1, 1]


def test_verdicts_in_words():
    assert [verdict.sentence for verdict in verdicts(base=[2] * 8, good=[1] * 8, bad=[3] * 8, same=[2] * 8)] == [
        "good is better than base in liver Dice on 8 cases.",
        "bad is worse than base in liver Dice on 8 cases.",
        "same is not distinguishable from base in liver Dice on 8 cases.",
    ]


def test_a_second_method_costs_significance_and_too_few_cases_are_named():
    assert (cases_needed(1), cases_needed(2)) == (6, 7)
    assert verdicts(base=[2] * 6, good=[1] * 6)[0].outcome == "better"
    corrected = verdicts(base=[2] * 6, good=[1] * 6, same=[2] * 6)[0]
    assert (corrected.outcome, corrected.p_holm) == ("not distinguishable", 4 / 64)
    assert "takes 7 cases" in corrected.evidence


def test_one_case_has_no_interval():
    [verdict] = verdicts(base=[2], good=[1])
    assert (verdict.difference.interval, verdict.difference.p_t, verdict.p_holm) == (None, None, 1)
    assert "interval" not in verdict.evidence


def test_the_ranks_decide_where_outliers_turn_the_mean():
    [verdict] = verdicts(base=[1] * 20 + [0, 0], other=[0] * 20 + [12, 12])
    assert (verdict.outcome, verdict.difference.mean < 0) == ("better", True)
    assert "other way" in verdict.evidence
