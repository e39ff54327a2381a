# Needs: nnunet-ext convert lits LITS -d 3
title: The dual-attention paper's Tables 1-3
dataset: 3
plans: daunet-paper
trainers:
  - {name: Res-UNet, trainer: DAUNetTrainer_paper_resunet}
  - {name: 3D U-Net, trainer: DAUNetTrainer_paper_unet}
  - {name: CBAM in the encoder, trainer: DAUNetTrainer_paper_cbam_encoder}
  - {name: CBAM on skip 1, trainer: DAUNetTrainer_paper_cbam_skip1}
  - {name: CBAM on skip 2, trainer: DAUNetTrainer_paper_cbam_skip2}
  - {name: CBAM on skip 3, trainer: DAUNetTrainer_paper_cbam_skip3}
  - {name: CBAM on all skips, trainer: DAUNetTrainer_paper_cbam_skips}
  - {name: CBAM everywhere, trainer: DAUNetTrainer_paper_cbam}
  - {name: DA-Block, trainer: DAUNetTrainer_paper_da}
  - {name: DA-Block and CBAM, trainer: DAUNetTrainer_paper}
