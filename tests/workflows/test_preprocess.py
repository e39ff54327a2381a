import numpy as np
import pytest
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from scipy.ndimage import gaussian_filter
from tiny_dataset import FULLRES, PLANS

from nnunet_ext.files import read_json
from nnunet_ext.inference import resampling
from nnunet_ext.workflows.plan import is_prepared, plan
from nnunet_ext.workflows.preprocess import MatrixPreprocessor

SPLINE = {"order": 3, "order_z": 0, "force_separate_z": None}
RESAMPLERS = {
    "spline": ("resample_data_or_seg_to_shape", SPLINE, SPLINE | {"order": 1}),
    "torch": ("resample_torch_fornnunet", *[{"force_separate_z": False}] * 2),
    "edited": ("resample_data_or_seg_to_shape", SPLINE | {"order_z": 1}, SPLINE),
}
SPACINGS = [
    ([1.3, 0.8, 0.8], [1.0, 1.1, 0.7]),
    ([5.0, 0.7, 0.7], [1.0, 0.9, 0.9]),
    ([0.7, 4.0, 0.7], [0.5, 5.0, 0.9]),
    ([1.0, 1.0, 1.0], [1.0, 2.0, 2.0]),
    ([2.5, 0.5, 0.5], [5.0, 1.0, 1.0]),
    ([1.0, 1.0, 1.0], [1.0, 1.0, 1.0]),
    ([3.0, 0.8, 0.8], [1.1, 1.1]),
]


@pytest.mark.parametrize("resampler", RESAMPLERS)
@pytest.mark.parametrize(("old", "new"), SPACINGS)
def test_a_case_comes_out_as_from_nnunets_own_preprocessor(lab, monkeypatch, resampler, old, new):
    monkeypatch.setattr(resampling, "SLAB_VOXELS", 2000)
    rng, (function, image_settings, label_settings) = np.random.default_rng(0), RESAMPLERS[resampler]
    plans, dataset = PlansManager(str(lab.prepared / f"{PLANS}.json")), read_json(lab.prepared / "dataset.json")
    settings = plans.get_configuration(FULLRES).configuration | {
        "spacing": new,
        **{"resampling_fn_data": function, "resampling_fn_data_kwargs": image_settings | {"is_seg": False}},
        **{"resampling_fn_seg": function, "resampling_fn_seg_kwargs": label_settings | {"is_seg": True}},
    }
    image = rng.uniform(-50, 150, (1, 14, 24, 28)).astype(np.float32)
    labels = np.digitize(gaussian_filter(rng.normal(size=image.shape), 1.5), [0, 0.05]).astype(np.float32)
    image[:, :, :5, :5] = labels[:, :, :5, :5] = 0  # nnU-Net labels this corner -1
    (found, found_labels, _), (expected, expected_labels, _) = (
        kind(verbose=False).run_case_npy(
            image, labels, {"spacing": old}, plans, ConfigurationManager(settings), dataset
        )
        for kind in (MatrixPreprocessor, DefaultPreprocessor)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert set(np.unique(expected_labels)) == {-1, 0, 1, 2}
    differ = found_labels != expected_labels
    assert differ.mean() < 1e-3
    # Only where two labels tie, so that rounding decides.
    stock = ConfigurationManager(settings | {"resampling_fn_data_kwargs": label_settings | {"is_seg": False}})
    labels[:, :, :5, :5], spacings = -1, (old, old[: 3 - len(new)] + new)
    indicators = np.concatenate([labels == label for label in (-1, 0, 1, 2)]).astype(np.float32)
    weights = np.sort(stock.resampling_fn_data(indicators, differ.shape[1:], *spacings), axis=0)
    assert np.all((weights[-1] - weights[-2])[differ[0]] < 1e-3)


def test_nnunets_own_plans_get_nnunets_own_data(lab):
    plan(1, "nnUNetPlans", workers=1)
    assert is_prepared(1, "nnUNetPlans", FULLRES)

    def case():
        data, labels, _, properties = nnUNetDatasetBlosc2(str(lab.prepared / "nnUNetPlans_3d_fullres")).load_case(
            "lits_002"
        )
        return data[:], labels[:], properties

    ours = case()
    lab.preprocess(plans="nnUNetPlans")
    np.testing.assert_allclose(ours[0], case()[0], atol=1e-4)
    np.testing.assert_equal(ours[1:], case()[1:])
