"""Makers of a small network of each kind."""

from dynamic_network_architectures.architectures.unet import PlainConvUNet
from torch import nn

from nnunet_ext.networks import DAUNet, RMCNet

STOCK_LAYERS = {
    **{"norm_op": nn.InstanceNorm3d, "norm_op_kwargs": {"affine": True}},
    **{"nonlin": nn.LeakyReLU, "nonlin_kwargs": {"inplace": True}},
}
NETWORKS = {
    "unet": lambda: PlainConvUNet(1, 3, [8, 16, 32], nn.Conv3d, 3, [1, 2, 2], 2, 3, 2, True, **STOCK_LAYERS),
    "daunet": lambda: DAUNet(input_channels=1, num_classes=3, features_per_stage=(8, 16, 32), strides=(1, 2, 2)),
    "rmcnet": lambda: RMCNet(
        input_channels=1, num_classes=3, features_per_stage=(8, 16, 16), strides=((1, 2, 2), 2, 1), dropout=0
    ),
}
