"""The file that holds a checkpoint or a result.

It is a zip archive. A save appends the entries that have changed, and a directory that lists those
in use. Trials that outweigh the rest are stored in pieces, so that only the new ones change. So a
save costs no more than what has changed, overwrites nothing, and leaves an ordinary archive. Once
half of the file is out of date, it is replaced whole.
"""

import contextlib
import errno
import hashlib
import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from parallel_la import formats
from parallel_la.errors import CheckpointError, warn
from parallel_la.run import encoding
from parallel_la.run.encoding import END, HEADER
from parallel_la.run.stored import VERSION, Stored, TrialRows

_LOCK_SECONDS = 2.0  # A killed job can hold its lock for a moment after it seems gone.
# Lustre that is mounted without flock, NFS without its lock daemon and Cray's DVS answer with one
# of these. The last is the kernel's own ENOTSUPP, for which Python has no name.
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524
_SLACK = 2**20  # A small file may hold so many bytes more that are out of date.
_FEW_PIECES = 8  # Beyond so many, a new piece takes in those before it that are no larger.


def read(path: str | os.PathLike[str], many: bool = False) -> Stored:
    """Read a file that holds one run, or else `many`."""
    stored = _read(path)
    if bool(stored.runs) != many:
        holds = "one run, and not those" if many else "the runs"
        raise CheckpointError(f"{path} holds {holds} of replicate; choose another path", path)
    return stored


def save(path: str | os.PathLike[str], stored: Stored) -> None:
    """Write a file once. One that is there already must be ours, and of the same kind."""
    with File(path) as file:
        if file.path.exists() and file.path.stat().st_size:
            read(file.path, many=bool(stored.runs))
        file.write(stored, whole=True)


def _read(path: str | os.PathLike[str]) -> Stored:
    """This needs no lock, because a save that is not whole yet is passed over."""
    with open(Path(path).expanduser(), "rb") as file:
        start = file.read(30 + len(HEADER))  # A zip names its first entry at byte 30.
        if len(start) > 30 and not HEADER.encode().startswith(start[30:]):
            raise _foreign(path)
        file.seek(0)
        data = file.read()
    if END in data and not data.endswith(END):
        return _decode(path, _last_whole_save(data))
    try:
        return _decode(path, data)
    except CheckpointError as error:
        # The pages of an append reach the disk in any order, so it may be torn though it has its
        # end. Every save before it was flushed before it began.
        if not (error.__cause__ and END in data[:-1]):
            raise
    stored = _decode(path, _last_whole_save(data[:-1]))
    warn(f"the last save in {path} is damaged, so the one before it is used")
    return stored


def _last_whole_save(data: bytes) -> bytes:
    return data[: data.rindex(END) + len(END)]


def _decode(path: str | os.PathLike[str], data: bytes) -> Stored:
    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        # An archive ends with the length of its comment, and then the comment.
        if not data.endswith(len(archive.comment).to_bytes(2, "little") + archive.comment):
            raise EOFError("its last bytes are missing")
        header = json.loads(archive.read(HEADER))
        if header["version"] == VERSION:
            return encoding.decode(header, lambda name: encoding.read_array(archive, name))
        if header["version"] < VERSION:
            return formats.read(header, data)
    except Exception as error:  # zipfile reports damage with many kinds of error.
        raise CheckpointError(
            f"{path} is cut short, damaged or not a parallel-la file ({error}); move it away to "
            "start again",
            path,
        ) from error
    raise CheckpointError(
        f"{path} has format version {header['version']}, and this parallel-la reads up to "
        f"{VERSION}; upgrade parallel-la",
        path,
    )


class _Piece(NamedTuple):
    """Consecutive trials in a file."""

    rows: range
    end_of_notes: int
    entries: list[zipfile.ZipInfo]


class _Contents:
    """What a file holds that a later save can list again."""

    def __init__(self) -> None:
        self.size = self.saves = 0
        self.pieces: list[_Piece] = []
        self._entries: dict[tuple[Any, ...], zipfile.ZipInfo] = {}

    def add(
        self, file: IO[bytes], text: str, arrays: dict[str, Any], trials: TrialRows | None
    ) -> None:
        """Write a save at the end of the file, and flush it. Any `trials` go in pieces."""
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = END
            archive.writestr(HEADER, text)
            for name, array in arrays.items():
                self._list(archive, name, np.ascontiguousarray(array))
            if trials:
                self._add_piece(archive, trials)
        file.flush()
        os.fsync(file.fileno())
        self.size, self.saves = file.tell(), self.saves + 1

    def _list(self, archive: zipfile.ZipFile, name: str, array: np.ndarray) -> None:
        key = name, array.shape, array.dtype, hashlib.sha256(array.data).digest()
        if key in self._entries:
            archive.infolist().append(self._entries[key])
        else:
            self._entries[key] = encoding.write_array(archive, name, array)

    def _add_piece(self, archive: zipfile.ZipFile, trials: TrialRows) -> None:
        """Write the trials that the pieces lack, and list them all."""
        kept, count = self.pieces, len(trials.rows)
        while len(kept) > _FEW_PIECES and len(kept[-1].rows) <= count - kept[-1].rows.stop:
            kept.pop()
        archive.infolist().extend(entry for piece in kept for entry in piece.entries)
        row, byte = (kept[-1].rows.stop, kept[-1].end_of_notes) if kept else (0, 0)
        if row < count:
            arrays = encoding.trial_arrays(trials, row, byte)
            entries = [encoding.write_array(archive, f"{x}/{row:016}", arrays[x]) for x in arrays]
            kept.append(_Piece(range(row, count), byte + len(arrays["trial_notes"]), entries))


class File:
    """The sole right to write a path, until `close`. The lock dies with its process."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import filelock  # slow to import, and most runs keep no file

        self.path = Path(path).expanduser().resolve()
        if self.path.exists() and not self.path.is_file():  # a folder, a pipe, /dev/null
            raise _foreign(path)
        self._held = _Contents()
        # A soft lock is a file that outlives a killed job, and would block its rerun elsewhere.
        self._lock = filelock.FileLock(
            self._beside("lock"), thread_local=False, fallback_to_soft=False
        )
        try:
            self._lock.acquire(timeout=_LOCK_SECONDS)
        except filelock.Timeout:
            raise CheckpointError(
                f"{path} is in use by another run; end that, or close its module, or choose "
                "another path",
                path,
            ) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            warn(
                f"the file system of {path} has no locks, so take care that no other run writes "
                "to that file"
            )

    def compact(self, stored: Stored) -> None:
        """Write the last save anew, unless it is all that the file holds, in one piece."""
        held = self._held
        if (held.saves > 1 or held.pieces) and self._holds(held):
            self.write(stored, whole=True)

    def write(self, stored: Stored, whole: bool = False) -> None:
        """Save a run that has gone on from the last one. The file holds one or the other."""
        header, arrays = encoding.encode(stored)
        text, trials = json.dumps(header), stored.trials
        held, self._held = self._held, _Contents()  # If this save fails, the next starts afresh.
        rest = len(text) + sum(array.nbytes for array in arrays.values())
        trial_bytes = trials.rows.nbytes + len(trials.notes) if trials else 0
        if trials and (whole or (trial_bytes <= rest and not held.pieces)):
            arrays, trials = arrays | encoding.trial_arrays(trials), None
        try:
            if not whole and held.size < rest + 2 * trial_bytes + _SLACK and self._holds(held):
                with open(self.path, "r+b") as file:
                    file.seek(held.size)
                    held.add(file, text, arrays, trials)
            else:
                with self._draft() as file:
                    (held := _Contents()).add(file, text, arrays, trials)
            self._held = held
        except OSError as error:
            error.filename = str(self.path)
            raise

    def _holds(self, held: _Contents) -> bool:
        """Whether the file has not been moved away or changed since the last save."""
        with contextlib.suppress(FileNotFoundError):
            return 0 < held.size == self.path.stat().st_size
        return False

    @contextlib.contextmanager
    def _draft(self) -> Iterator[IO[bytes]]:
        """A new file, which takes the place of this one once it is written."""
        draft = self._beside("draft")
        draft.unlink(missing_ok=True)  # A run that was killed may have left one.
        try:
            with open(draft, "xb") as file:
                with contextlib.suppress(OSError):  # There may be no file yet, or no modes.
                    shutil.copymode(self.path, draft)
                yield file
            os.replace(draft, self.path)
        finally:
            draft.unlink(missing_ok=True)

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> "File":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _beside(self, purpose: str) -> Path:
        return self.path.with_name(f".{self.path.name}.parallel-la-{purpose}")


def _foreign(path: str | os.PathLike[str]) -> CheckpointError:
    return CheckpointError(f"{path} is not a parallel-la file; choose another path", path)
