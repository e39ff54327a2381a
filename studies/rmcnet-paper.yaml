# Needs: pip install ".[baselines]"
#        nnunet-ext convert lits LITS -d 5 --task tumor --min-lesion-voxels 3 --split rmcnet
#        nnunet-ext convert ircadb IRCADB -d 6 --task tumor --min-lesion-voxels 3
# That split keeps all 20 IRCADb patients out of training, so the second test set is truly external.
title: RMCNet's Tables 1-5
dataset: 5
plans: rmcnet-paper
trainers:
  - {name: RMCNet, trainer: RMCNetTrainer_paper}
  - {name: U-Net, trainer: RMCNetTrainer_paper_unet}
  - {name: V-Net, trainer: RMCNetTrainer_paper_vnet}
  - {name: UNETR, trainer: RMCNetTrainer_paper_unetr}
test: [5, 6]
