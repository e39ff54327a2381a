from dataclasses import replace

import numpy as np
import pytest
import torch
from nnunetv2.inference.export_prediction import convert_predicted_logits_to_segmentation_with_correct_shape
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_ext.imaging.io import read_volume, write_volume
from nnunet_ext.imaging.volume import Volume
from nnunet_ext.inference import resampling as module
from nnunet_ext.inference.grids import READERS, Grids
from nnunet_ext.inference.scores import from_logits, to_labels

SPLINE = {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None}
RESAMPLERS = {
    "spline": ("resample_data_or_seg_to_shape", SPLINE, SPLINE | {"order": 1}),
    "torch": ("resample_torch_fornnunet", *[{"is_seg": False, "force_separate_z": None}] * 2),
}


@pytest.mark.parametrize("resampler", RESAMPLERS)
@pytest.mark.parametrize("seed", range(12))
def test_both_ways_equal_nnunets_for_any_reader_orientation_and_spacing(
    trained, tmp_path, monkeypatch, resampler, seed
):
    monkeypatch.setattr(module, "SLAB_VOXELS", 700)
    rng, (function, forth, back) = np.random.default_rng(seed), RESAMPLERS[resampler]
    order = rng.permutation(3).tolist()
    plans = trained.plans.plans | {
        "image_reader_writer": list(READERS)[seed % 4],
        "transpose_forward": order,
        "transpose_backward": np.argsort(order).tolist(),
    }
    settings = trained.configuration.configuration | {
        "spacing": rng.uniform(1, 2, 3).tolist(),
        "normalization_schemes": ["ZScoreNormalization" if seed % 5 == 4 else "CTNormalization"],
        "use_mask_for_norm": [seed == 4],
        **{"resampling_fn_data": function, "resampling_fn_data_kwargs": forth},
        **{"resampling_fn_probabilities": function, "resampling_fn_probabilities_kwargs": back},
    }
    model = replace(trained, plans=PlansManager(plans), configuration=ConfigurationManager(settings))
    affine = np.eye(4)
    spacing = rng.permutation([0.8, 0.9, 5 if seed % 3 else 1.5]) * rng.choice([-1, 1], 3)
    affine[:3, :3] = np.eye(3)[rng.permutation(3)] * spacing
    image = np.pad(rng.integers(-50, 150, rng.integers(9, 16, 3), np.int16), [(2, 0), (0, 1), (1, 3)])
    write_volume(Volume(image, affine), path := tmp_path / "scan.nii.gz")

    stock = (model.plans, model.configuration)
    expected, _, properties = DefaultPreprocessor(verbose=False).run_case([str(path)], None, *stock, model.dataset)
    grids = Grids.of(read_volume(path), model)
    np.testing.assert_allclose(grids.network_input(torch.device("cpu")), expected[0], atol=1e-4)

    logits = torch.from_numpy(rng.normal(size=(3, *grids.shape))).float()
    logits[0, : grids.shape[0] // 2] = logits[0, :, :, -2:] = 9
    expected = convert_predicted_logits_to_segmentation_with_correct_shape(logits, *stock, model.labels, properties)
    found = np.zeros(grids.view.array.shape, np.uint8)
    for box, slab in grids.scores_on_the_scan(from_logits(logits, model.labels), everywhere=False):
        found[box] = to_labels(slab, model.labels)
    assert expected.any()
    np.testing.assert_array_equal(found, expected.transpose(order))
