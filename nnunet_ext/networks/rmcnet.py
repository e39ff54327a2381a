"""RMCNet (Bioengineering 11(11):1073)."""

from collections.abc import Sequence

from torch import nn

from nnunet_ext.networks.cbam import CBAM
from nnunet_ext.networks.layers import Layers, Size, same_conv, triple
from nnunet_ext.networks.multiscale import MultiScaleConv
from nnunet_ext.networks.residual import Residual
from nnunet_ext.networks.unet import Decoder, Encoder, UNet, total_stride

SHALLOW_STAGES = 2
CBAM_REDUCTION = 8


class RMCNet(UNet):
    """A U-Net that strides from its first convolution, with multi-scale modules, CBAM and residual paths.

    The defaults are the paper's network; `residual`, `multiscale` and `cbam` each remove one of its three parts.

    Args:
        final_width: the width of the full-resolution stage, which a 1³ head then follows. With None it is as wide as
            the number of classes and gives the logits itself, as in the paper.
    """

    def __init__(
        self,
        *,
        input_channels: int,
        num_classes: int,
        features_per_stage: Sequence[int] = (16, 32, 64, 128, 256),
        strides: Sequence[Size] = (2, 2, 2, 2, 1),
        final_width: int | None = None,
        dropout: float = 0.1,
        residual: bool = True,
        multiscale: bool = True,
        cbam: bool = True,
        deep_supervision: bool = False,
    ) -> None:
        widths, depth = list(features_per_stage), len(features_per_stage)
        if depth < 2 or len(strides) != depth:
            raise ValueError(
                f"RMCNet needs two or more stages, each with a width and a stride. "
                f"It got widths {widths} and strides {list(strides)}"
            )
        layers = Layers(norm_op=nn.BatchNorm3d, dropout=dropout)

        def with_path(body: nn.Module, inputs: int, outputs: int, stride: Size = 1) -> nn.Module:
            kernel = 1 if triple(stride) == (1, 1, 1) else 3
            return Residual(body, same_conv(inputs, outputs, kernel, stride)) if residual else body

        def down(inputs: int, level: int) -> nn.Module:
            width = widths[level]
            body = nn.Sequential(layers.conv(inputs, width, 3, strides[level]))
            for _ in range(2):
                if multiscale and level < SHALLOW_STAGES:
                    body.append(layers.after(MultiScaleConv(width), width))
                if cbam:
                    body.append(layers.after(CBAM(width, reduction=CBAM_REDUCTION), width))
            return with_path(body, inputs, width, strides[level])

        def upsampler(level: int, outputs: int) -> nn.Module:
            stride = triple(strides[level])
            extra = (stride[0] - 1, stride[1] - 1, stride[2] - 1)
            return layers.after(nn.ConvTranspose3d(widths[level], outputs, 3, stride, 1, extra, bias=False), outputs)

        def up(inputs: int, outputs: int, *, logits: bool = False) -> nn.Module:
            last = same_conv(outputs, outputs, 3) if logits else layers.conv(outputs, outputs)
            return with_path(nn.Sequential(layers.conv(inputs, outputs), last), inputs, outputs)

        encoder = Encoder([down(inputs, level) for level, inputs in enumerate([input_channels, *widths[:-1]])])
        levels = range(depth - 1, 0, -1)
        upsamplers = [upsampler(level, widths[level - 1]) for level in levels]
        stages = [up(2 * widths[level - 1], widths[level - 1]) for level in levels]
        heads: list[nn.Module] = [same_conv(widths[level - 1], num_classes, 1) for level in levels]
        if final_width is None:
            # All that depends on the number of classes is a head, which nnU-Net's -pretrained_weights skips.
            upsamplers.append(nn.Identity())
            stages.append(nn.Identity())
            heads.append(nn.Sequential(upsampler(0, num_classes), up(num_classes, num_classes, logits=True)))
        else:
            upsamplers.append(upsampler(0, final_width))
            stages.append(up(final_width, final_width))
            heads.append(same_conv(final_width, num_classes, 1))
        decoder = Decoder(upsamplers=upsamplers, stages=stages, heads=heads, deep_supervision=deep_supervision)
        output_strides = [total_stride(strides[:level]) for level in range(depth)]
        super().__init__(encoder, decoder, strides=strides, output_strides=output_strides)
