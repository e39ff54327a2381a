description: RMCNet's network and whole protocol, for RMCNetPaperPlans
extends: RMCNetTrainer
network:
  strides: [2, 2, 2, 2, 1]
  final_width: null
  dropout: 0.1
deep_supervision: false
batch_size: 2
loss: {type: dice}
optimizer: {type: adam, learning_rate: 0.0001, weight_decay: 0, schedule: constant, max_gradient_norm: null}
augmentation: {type: rot90, mirror: false}
sampling: {epoch: cases, liver_slices_only: true, body_only: true}
validation: {every: 2, keep: best}
budget: 3000epochs
