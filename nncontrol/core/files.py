"""Writing files so that a failure never leaves half of one."""

import os
import uuid
from pathlib import Path

from nncontrol.core.errors import NNControlError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike) -> Path:
    """Refuse a path that cannot become a file, before the work that would fill it."""
    target = Path(path)
    if target.is_dir():
        raise NNControlError(f"{target} is a folder; give a file name")
    if not target.parent.is_dir():
        raise NNControlError(f"cannot write {target}: the folder {target.parent} does not exist")
    return target


def write_atomically(path: PathLike, content: bytes | str) -> Path:
    """Replace the file at ``path`` in one step. Text is written as UTF-8."""
    target = check_writable(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return target
