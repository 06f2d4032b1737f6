"""Who can read a results folder. Every new file takes its permissions from one folder in it, `plans/`."""

import grp
import os
from collections.abc import Sequence
from pathlib import Path

from riskfold.core.errors import Refusal

PRIVATE = 0o700
# With setgid, new files belong to the folder's group.
SHARED = 0o2770


def group_id(name: str) -> int:
    try:
        return grp.getgrnam(name).gr_gid
    except KeyError:
        raise Refusal(
            f"share_with_group: this machine has no group {name!r}; `groups` lists yours."
        ) from None


def _is_shared(example: Path) -> bool:
    return example.is_dir() and example.stat().st_mode & 0o777 == SHARED & 0o777


def set_access(example: Path, tops: Sequence[Path], group: str | bool | None) -> None:
    """Make these files and trees private, or share them with a group: with True, their present one.

    `example` is the folder that the others follow. None keeps a group's access that was given here
    earlier. Any other access is not by choice: riskfold 0.1 left it to the umask.
    """
    if group is None and _is_shared(example):
        return
    status = (example if example.exists() else example.parent).stat()
    mode, owner = SHARED if group else PRIVATE, group_id(group) if isinstance(group, str) else status.st_gid
    if example.exists() and (status.st_mode & 0o777, status.st_gid) == (mode & 0o777, owner):
        return
    example.mkdir(exist_ok=True)
    # The example last, so that a change which is cut short is made again.
    paths = {path for top in [*tops, example] if top.exists() for path in [top, *top.rglob("*")]} - {example}
    for path in [*paths, example]:
        if path.is_symlink():
            continue
        try:
            if path.stat().st_gid != owner:
                os.chown(path, -1, owner)
            path.chmod(mode if path.is_dir() else mode & 0o666)
        except PermissionError:
            if group is not None:
                raise Refusal(f"share_with_group: you may not change the group or mode of {path}.") from None


def inherit_access(example: Path) -> None:
    """Set the umask, so that this process and its children write private or group-shared files."""
    os.umask(0o777 & ~(SHARED if _is_shared(example) else PRIVATE))


def apply_access(path: Path) -> None:
    """Apply the umask to a file that a library made with permissions of its own choosing."""
    os.umask(mask := os.umask(0o077))
    path.chmod(0o666 & ~mask)
