description: The dual-attention paper's network and whole protocol, for DAUNetPaperPlans
extends: DAUNetTrainer
network:
  widths: [16, 32, 64, 128]
  downsample: pool
  activation: prelu
  da_shortcut: false
deep_supervision: false
batch_size: 1
loss: {type: tversky, false_positive_weight: 0.7, false_negative_weight: 0.3}
optimizer: {type: adam, learning_rate: 0.001, weight_decay: 0, schedule: constant, max_gradient_norm: null}
augmentation: {type: spatial, mirror: false}
sampling: {epoch: cases, liver_slices_only: true, foreground_fraction: 0}
validation: {every: 1, patience: 30, keep: best}
budget: 200epochs
