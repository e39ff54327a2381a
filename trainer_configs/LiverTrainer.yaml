description: The recommended recipe, a narrow Res-UNet with AdamW, a nested loss and sampling by lesion
network:
  type: daunet
  widths: plans
  width_factor: 0.5
  cbam_encoder: false
  cbam_skips: []
  da_blocks: 0
loss: {type: nested}
optimizer: {type: adamw, learning_rate: 0.003, weight_decay: 0.01, warmup: 0.03}
augmentation: {mirror: false}
sampling: {foreground_fraction: 0.5, by_lesion: true}
