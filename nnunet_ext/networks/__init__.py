"""The papers' blocks and networks, written plainly from their equations. Torch only: no knowledge of the trainer."""

from nnunet_ext.networks.daunet import DAUNet
from nnunet_ext.networks.rmcnet import RMCNet

__all__ = ["DAUNet", "RMCNet"]
