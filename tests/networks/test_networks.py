import pytest
import thop
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nnunet_ext.networks import DAUNet, RMCNet
from nnunet_ext.networks.cbam import CBAM
from nnunet_ext.networks.dual_attention import DABlock
from nnunet_ext.networks.external import ExternalNetwork
from nnunet_ext.training.cost import count_operations

STRIDE = st.tuples(*[st.integers(1, 2)] * 3)


def small(kind, strides=((1, 2, 2), (2, 2, 2)), **options):
    strides = [1, *strides] if kind is DAUNet else [*strides, 1]
    return kind(
        **{"input_channels": 2, "num_classes": 3} | options, features_per_stage=[4] * len(strides), strides=strides
    )


@pytest.mark.filterwarnings("ignore:This API is being deprecated")
def test_rmcnet_has_the_size_in_its_table_1():
    network, patch = RMCNet(input_channels=1, num_classes=2).eval(), torch.zeros(1, 1, 64, 96, 96)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(5.192e6, rel=0.01)
    assert count_operations(network, patch) == pytest.approx(20.397e9, rel=0.01)
    assert thop.profile(network, (patch,), verbose=False)[0] == pytest.approx(20.397e9, rel=0.01)


def test_the_dual_attention_default_is_the_papers_layout():
    exits = DAUNet(input_channels=1, num_classes=2).encoder.exits
    assert [type(part) for part in (*exits[:3], *exits[3])] == [CBAM] * 4 + [DABlock] * 2


@pytest.mark.parametrize("kind", [DAUNet, RMCNet])
@settings(max_examples=10)
@given(st.lists(STRIDE, min_size=1, max_size=3), st.tuples(*[st.integers(9, 20)] * 3))
def test_any_strides_and_patch_give_the_outputs_that_the_network_reports(kind, strides, patch):
    network, x = small(kind, strides, deep_supervision=True).eval(), torch.randn(1, 2, *patch)
    outputs = network(x)
    expected = [[round(n / s) for n, s in zip(patch, stride, strict=True)] for stride in network.output_strides]
    assert [list(output.shape[2:]) for output in outputs] == expected
    assert expected[0] == list(patch)
    network.decoder.deep_supervision = False
    assert torch.equal(network(x), outputs[0])


@pytest.mark.parametrize("kind", [DAUNet, RMCNet])
@pytest.mark.parametrize("compiled", [False, True])
def test_deep_supervision_toggles_and_checkpoints_load_in_either_mode(kind, compiled):
    network, x = small(kind, deep_supervision=True).eval(), torch.randn(1, 2, 8, 8, 8)
    run = torch.compile(network, backend="eager") if compiled else network
    first = run(x)
    network.decoder.deep_supervision = False
    assert isinstance(first, list)
    torch.testing.assert_close(run(x), first[0])
    other = small(kind, deep_supervision=False).eval()
    other.load_state_dict(network.state_dict())
    torch.testing.assert_close(other(x), first[0])


@pytest.mark.parametrize("kind", [DAUNet, RMCNet])
def test_only_heads_depend_on_the_number_of_classes(kind):
    two, five = (small(kind, num_classes=classes).state_dict() for classes in (2, 5))
    differing = [key for key in two if two[key].shape != five[key].shape]
    assert differing
    assert all(".seg_layers." in key for key in differing)


def test_feature_map_size_counts_each_convolutions_output():
    options = {"residual": False, "cbam_encoder": False, "cbam_skips": (), "da_blocks": 0}
    network = DAUNet(input_channels=1, num_classes=3, features_per_stage=(4, 8), strides=(1, 2), **options)
    assert network.compute_conv_feature_map_size((8, 8, 8)) == (5 * 4 + 3) * 8**3 + 2 * 8 * 4**3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"cbam_skips": [4]}, "skips 1 to 3"), ({"strides": (1, 2)}, "each with"), ({"kernel_sizes": [2] * 4}, "odd")],
)
def test_bad_arguments_are_quoted(options, message):
    with pytest.raises(ValueError, match=message):
        DAUNet(input_channels=1, num_classes=2, **options)


def test_an_external_class_is_padded_for_and_must_be_a_network():
    arguments = {"in_channels": "$input_channels", "out_channels": "$num_classes", "kernel_size": 1}
    options = {"input_channels": 2, "num_classes": 3, "patch_size": (5, 6, 7), "arguments": arguments, "divisor": 4}
    network, x = ExternalNetwork(name="torch.nn.Conv3d", **options), torch.randn(1, 2, 5, 6, 7)
    torch.testing.assert_close(network(x), network.network(x))
    with pytest.raises(ValueError, match="not an installed"):
        ExternalNetwork(name="os.getcwd", **options)
