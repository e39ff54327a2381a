description: Dual-attention Res-UNet at the plans' size, under nnU-Net's protocol
network:
  type: daunet
  widths: plans
  cbam_encoder: true
  cbam_skips: all
  da_blocks: 2
  da_shortcut: true
