description: RMCNet with the plans' strides, under nnU-Net's protocol
network:
  type: rmcnet
  widths: [16, 32, 64, 128, 256]
  strides: plans
  final_width: 8
