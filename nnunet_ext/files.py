"""Reading JSON, and writing files so that an interruption never leaves half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nnunet_ext.errors import UserError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden path with the same ending beside `path`, and move it into place when the block succeeds."""
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write `text` as UTF-8 with its line ends as they are, atomically."""
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="replace", newline="")


def write_json(path: Path, content: Any) -> None:
    """Write `content` as JSON, atomically."""
    write_text(path, json.dumps(content, indent=4))


def read_json(path: Path, kind: type = dict) -> Any:
    """The JSON object in a file, or the list if `kind` says so."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Repair it, or copy it again.") from error
    if not isinstance(content, kind):
        raise UserError(
            f"{path} does not hold a JSON {'object' if kind is dict else 'list'}. Repair it, or copy it again."
        )
    return content
