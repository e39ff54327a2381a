description: "MONAI's V-Net, a baseline of RMCNet's Table 1"
extends: RMCNetTrainer
network:
  type: class
  name: monai.networks.nets.VNet
  divisor: 16
  arguments:
    in_channels: $input_channels
    out_channels: $num_classes
    spatial_dims: 3
deep_supervision: false
