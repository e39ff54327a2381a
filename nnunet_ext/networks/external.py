"""Any 3D network class, behind the contract that nnU-Net's trainer expects."""

import pydoc
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from nnunet_ext.networks.unet import crop, pad_to_multiple


def network_class(name: str) -> type[nn.Module]:
    """Import a class by its dotted name."""
    found = pydoc.locate(name)
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise ValueError(
            f"{name} is not an installed torch.nn.Module class. Check its spelling, and install its package "
            "(for MONAI's networks, in the clone: pip install '.[baselines]')"
        )
    return found


class ExternalNetwork(nn.Module):
    """Builds the class `name` from `arguments`, and pads each patch to a multiple of `divisor` for it.

    An argument whose value is `$input_channels`, `$num_classes` or `$patch_size` gets that number (the padded size).
    The class returns one tensor of logits at full resolution, so deep supervision is a list of one.
    """

    def __init__(
        self,
        *,
        input_channels: int,
        num_classes: int,
        patch_size: Sequence[int],
        name: str,
        arguments: Mapping[str, Any],
        divisor: int = 1,
        deep_supervision: bool = False,
    ) -> None:
        super().__init__()
        known = {
            "$input_channels": input_channels,
            "$num_classes": num_classes,
            "$patch_size": [size + -size % divisor for size in patch_size],
        }
        self.network = network_class(name)(
            **{key: known.get(value, value) if isinstance(value, str) else value for key, value in arguments.items()}
        )
        self.divisor = (divisor,) * 3
        self.output_strides = [(1, 1, 1)]
        self.decoder = SimpleNamespace(deep_supervision=deep_supervision)

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        logits = crop(self.network(pad_to_multiple(x, self.divisor)), x.shape[2:])
        return [logits] if self.decoder.deep_supervision else logits
