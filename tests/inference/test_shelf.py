import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nnunet_ext.inference import shelf


@given(st.lists(st.integers(0, 7), min_size=20, max_size=60), st.sampled_from([torch.float16, torch.float32]))
def test_a_shelf_gives_back_what_a_dictionary_would_from_bounded_memory(keys, dtype):
    ours, expected = shelf.Shelf(), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shelf, "KEPT_BYTES", 2 * 24 * dtype.itemsize)
        for key in keys:
            assert (key in ours) == (key in expected)
            if key in expected:
                assert torch.equal(ours.pop(key), expected.pop(key))
            else:
                expected[key] = torch.randn(2, 3, 4).to(dtype).mT
                ours.put(key, expected[key].clone())
            assert len(ours._kept) <= 2
