description: "MONAI's U-Net, a baseline of RMCNet's Table 1"
extends: RMCNetTrainer
network:
  type: class
  name: monai.networks.nets.UNet
  divisor: 16
  arguments:
    in_channels: $input_channels
    out_channels: $num_classes
    spatial_dims: 3
    channels: [16, 32, 64, 128, 256]
    strides: [2, 2, 2, 2]
    norm: batch
deep_supervision: false
