"""The dual-attention Res-UNet (Bioengineering 11(7):737)."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from torch import nn

from nnunet_ext.networks.cbam import CBAM
from nnunet_ext.networks.dual_attention import DABlock
from nnunet_ext.networks.layers import Layers, Size, same_conv, triple
from nnunet_ext.networks.residual import Residual
from nnunet_ext.networks.unet import Decoder, Encoder, UNet, total_stride


class DAUNet(UNet):
    """A residual U-Net with CBAM after the encoder and on the skips, and DA-Blocks at the bottom.

    The defaults are the paper's network; the switches give its ablations.

    Args:
        strides: one for each stage; the first is 1.
        downsample: whether a stride is a max pooling before its stage or part of the stage's first convolution.
        cbam_skips: the skips that get a CBAM, counted from 1 at full resolution.
        da_shortcut: add each DA-Block's input to its output, which the paper does not.
    """

    def __init__(
        self,
        *,
        input_channels: int,
        num_classes: int,
        features_per_stage: Sequence[int] = (16, 32, 64, 128),
        kernel_sizes: Sequence[Size] | None = None,
        strides: Sequence[Size] = (1, 2, 2, 2),
        downsample: Literal["pool", "stride"] = "pool",
        norm_op: type[nn.Module] = nn.InstanceNorm3d,
        norm_op_kwargs: Mapping[str, Any] | None = None,
        nonlin: type[nn.Module] = nn.PReLU,
        nonlin_kwargs: Mapping[str, Any] | None = None,
        residual: bool = True,
        cbam_encoder: bool = True,
        cbam_skips: Collection[int] | Literal["all"] = "all",
        da_blocks: int = 2,
        da_shortcut: bool = False,
        deep_supervision: bool = False,
    ) -> None:
        widths, depth = list(features_per_stage), len(features_per_stage)
        kernels = list(kernel_sizes or [3] * depth)
        if depth < 2 or len(strides) != depth or len(kernels) != depth or triple(strides[0]) != (1, 1, 1):
            raise ValueError(
                f"DAUNet needs two or more stages, each with a width, a kernel and a stride, and a first stride of 1. "
                f"It got widths {widths}, kernels {kernels} and strides {list(strides)}"
            )
        attended = range(1, depth) if cbam_skips == "all" else cbam_skips
        if not set(attended) <= set(range(1, depth)):
            raise ValueError(f"cbam_skips is {list(attended)}, but {depth} stages have only the skips 1 to {depth - 1}")
        layers = Layers(
            norm_op=norm_op,
            norm_op_kwargs=norm_op_kwargs or {"affine": True},
            nonlin=nonlin,
            nonlin_kwargs=nonlin_kwargs or {},
        )

        def stage(inputs: int, level: int, stride: Size = 1) -> nn.Module:
            width, kernel = widths[level], kernels[level]
            if triple(stride) != (1, 1, 1) and downsample == "pool":
                return nn.Sequential(nn.MaxPool3d(triple(stride)), stage(inputs, level))
            body = nn.Sequential(layers.conv(inputs, width, kernel, stride), layers.conv(width, width, kernel))
            same_shape = inputs == width and triple(stride) == (1, 1, 1)
            return Residual(body, None if same_shape else same_conv(inputs, width, 1, stride)) if residual else body

        blocks = [DABlock(widths[-1], layers=layers) for _ in range(da_blocks)]
        bottom = nn.Sequential(
            CBAM(widths[-1]) if cbam_encoder else nn.Identity(),
            *(Residual(block) if da_shortcut else block for block in blocks),
        )
        encoder = Encoder(
            [stage(inputs, level, strides[level]) for level, inputs in enumerate([input_channels, *widths[:-1]])],
            [*(CBAM(widths[skip - 1]) if skip in attended else nn.Identity() for skip in range(1, depth)), bottom],
        )
        levels = range(depth - 2, -1, -1)
        decoder = Decoder(
            upsamplers=[
                nn.ConvTranspose3d(widths[level + 1], widths[level], *[triple(strides[level + 1])] * 2)  # type: ignore[arg-type]
                for level in levels
            ],
            stages=[stage(2 * widths[level], level) for level in levels],
            heads=[same_conv(widths[level], num_classes, 1) for level in levels],
            deep_supervision=deep_supervision,
        )
        output_strides = [total_stride(strides[: level + 1]) for level in range(depth - 1)]
        super().__init__(encoder, decoder, strides=strides, output_strides=output_strides)
