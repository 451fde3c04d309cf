"""Writing files: whole or not at all, and with users' text kept as text."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` in one step, once the content is on the disk.

    An existing file keeps its permissions, and a symbolic link is followed.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(partial, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Those that a killed `write_atomically` left."""
    for path in directory.glob(f".{'[0-9a-f]' * 16}.partial"):
        path.unlink()


def write_csv(path: Path, table: pd.DataFrame) -> None:
    write_atomically(path, csv_text(table).encode(errors="backslashreplace"))


def csv_text(table: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""

    def plain(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if risky else value

    table = table.reset_index(allow_duplicates=True)
    for i, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(i, table.iloc[:, i].map(plain))
    return table.rename(columns=plain).to_csv(index=False, lineterminator="\n")
