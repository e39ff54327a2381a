description: The recommended recipe, a narrow Res-UNet with Muon, a nested loss and synthetic lesions
network:
  type: daunet
  widths: plans
  width_factor: 0.5
  cbam_encoder: false
  cbam_skips: []
  da_blocks: 0
loss: {type: nested}
optimizer: {type: muon, learning_rate: 0.015, weight_decay: 0.05, warmup: 0.03}
augmentation: {mirror: false, synthetic_lesions: 0.7}
sampling: {foreground_fraction: 0.5, by_lesion: true}
