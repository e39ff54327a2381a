description: "MONAI's UNETR, a baseline of RMCNet's Table 1"
extends: RMCNetTrainer
network:
  type: class
  name: monai.networks.nets.UNETR
  divisor: 16
  arguments:
    in_channels: $input_channels
    out_channels: $num_classes
    img_size: $patch_size
deep_supervision: false
