"""The residual sum of both papers."""

from torch import Tensor, nn


class Residual(nn.Module):
    """y = F(x) + H(x): eq. 1 of both papers. With no `shortcut`, H is the identity."""

    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = nn.Identity() if shortcut is None else shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)
