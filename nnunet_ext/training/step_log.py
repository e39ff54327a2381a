"""steps.csv: each step's wall time and loss."""

from pathlib import Path

from nnunet_ext.files import atomic_path

HEADER = "step,seconds,loss\n"


class StepLog:
    """Opening it drops the rows after `steps`, which a killed run did but never saved."""

    def __init__(self, path: Path, steps: int) -> None:
        self.path = path
        rows = path.read_text().splitlines(keepends=True)[1 : steps + 1] if path.is_file() else []
        with atomic_path(path) as partial:
            partial.write_text(HEADER + "".join(rows))

    def add(self, step: int, seconds: float, loss: float) -> None:
        """Append one row, at once."""
        with self.path.open("a") as stream:
            stream.write(f"{step},{seconds:.4f},{loss:.6f}\n")
