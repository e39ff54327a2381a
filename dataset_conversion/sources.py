"""Finding and opening files wherever a download left them: in folders, in zip and tar files, and in zips inside those.

Nothing is unpacked to disk, and nothing is written to a source.
"""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import cast

from isal import isal_zlib
from nibabel.spatialimages import HeaderDataError

from dataset_conversion.problems import Problems
from nnunet_ext.errors import UserError

ARCHIVE_ENDINGS = (".zip", ".tar")
MAX_INNER_ARCHIVE_BYTES = 1 << 30  # An archive inside an archive is held in memory.
MAX_ARCHIVE_DEPTH = 3

_DAMAGE: tuple[type[Exception], ...] = (
    EOFError,
    OSError,
    ValueError,
    HeaderDataError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    isal_zlib.error,  # type: ignore[assignment]  # Its stub declares an instance, not a class.
)

Sources = str | Path | Iterable[str | Path]
Member = zipfile.ZipInfo | tarfile.TarInfo


@dataclass(frozen=True)
class SourceFile:
    """A file on disk, or the end of a chain of archive members that starts there."""

    path: Path
    members: tuple[Member, ...] = ()

    def __str__(self) -> str:
        return "/".join([str(self.path), *map(_member_name, self.members)])

    @property
    def parts(self) -> list[str]:
        """The names of the folders and archives around the file, and last its own."""
        return str(self).replace("\\", "/").split("/")

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def fingerprint(self) -> str:
        """Changes when the file is replaced."""
        with reading(self):
            status = self.path.stat()
        return f"{self}:{status.st_size}:{status.st_mtime_ns}"


@contextmanager
def reading(file: SourceFile) -> Iterator[None]:
    """Turn a failure to read `file` into a message that names it."""
    try:
        yield
    except (PermissionError, FileNotFoundError) as error:
        raise UserError(f"{file} cannot be opened ({error.strerror}). Check its permissions or link target.") from error
    except RuntimeError as error:  # How zipfile refuses a password or a compression method such as Deflate64.
        raise UserError(f"{file} is encrypted or packed by an unusual method. Unpack it first.") from error
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0].rstrip(".:")
        raise UserError(f"{file} is truncated or damaged ({cause}). Download or unpack it again.") from error


def found_twice(one: object, other: object) -> UserError:
    return UserError(f"found twice with different content, as {one} and as {other}. Give only the one you mean.")


class Opener(ExitStack):
    """Opens source files, and keeps their archives open until it is closed. Each thread needs its own."""

    def __init__(self) -> None:
        super().__init__()
        self._archives: dict[SourceFile, zipfile.ZipFile | tarfile.TarFile] = {}

    def open(self, file: SourceFile) -> io.BufferedReader:
        if not file.members:
            return file.path.open("rb")
        archive, member = self.archive(SourceFile(file.path, file.members[:-1])), file.members[-1]
        if isinstance(archive, zipfile.ZipFile):
            return cast(io.BufferedReader, archive.open(cast(zipfile.ZipInfo, member)))
        return cast(io.BufferedReader, archive.extractfile(cast(tarfile.TarInfo, member)))

    def read(self, file: SourceFile) -> bytes:
        with reading(file), self.open(file) as stream:
            return stream.read()

    def archive(self, file: SourceFile) -> zipfile.ZipFile | tarfile.TarFile:
        if file not in self._archives:
            # Archives are read by seeking, which a compressed member can only do by starting again.
            stream = io.BytesIO(self.read(file)) if file.members else self.enter_context(self.open(file))
            is_zip = file.name.lower().endswith(".zip")
            self._archives[file] = zipfile.ZipFile(stream) if is_zip else tarfile.TarFile(fileobj=stream)
        return self._archives[file]


def as_paths(sources: Sources) -> list[Path]:
    """Absolute paths, each once. Links are kept, because a link's name may be what says which case it is."""
    listed = [sources] if isinstance(sources, str | Path) else sources
    return list(dict.fromkeys(Path(source).expanduser().absolute() for source in listed))


def find_files(
    sources: Iterable[Path], problems: Problems, *, skip: Callable[[str], bool] = lambda name: False
) -> list[SourceFile]:
    """Every file in `sources`, without hidden ones and without folders and archives whose name `skip` accepts."""
    found: list[SourceFile] = []
    visited: set[Path] = set()

    def wanted(name: str) -> bool:
        return not (name.startswith(".") or name == "__MACOSX" or skip(name))

    def visit(file: SourceFile) -> None:
        with problems.noted(), reading(file):
            if not file.members and file.path.is_dir():
                if file.path.resolve() not in visited:  # Links may lead in a circle.
                    visited.add(file.path.resolve())
                    for child in sorted(file.path.iterdir()):
                        if wanted(child.name):
                            visit(SourceFile(child))
            elif file.name.lower().endswith(ARCHIVE_ENDINGS):
                with Opener() as opener:
                    for member in _members(file, opener, problems):
                        if all(map(wanted, PureWindowsPath(_member_name(member)).parts)):
                            visit(SourceFile(file.path, (*file.members, member)))
            else:
                found.append(file)

    for source in sources:
        if not source.exists():
            problems.append(f"{source} does not exist. Check the path.")
        elif source.is_file() and source.name.lower().endswith((".tar.gz", ".tgz", ".7z", ".rar")):
            problems.append(f"{source} is neither a .zip nor a plain .tar file. Unpack it, and give the folder.")
        else:
            visit(SourceFile(source))
    return list(dict.fromkeys(found))


def _members(file: SourceFile, opener: Opener, problems: Problems) -> Iterator[Member]:
    """The regular files of an archive. A member that points outside the archive's folder is a problem."""
    if file.members and (len(file.members) >= MAX_ARCHIVE_DEPTH or _size(file.members[-1]) > MAX_INNER_ARCHIVE_BYTES):
        raise UserError(
            f"{file} is an archive inside an archive, and larger than {MAX_INNER_ARCHIVE_BYTES >> 30} GiB or more than "
            f"{MAX_ARCHIVE_DEPTH} deep. Unpack {file.path.name}, and give the folder."
        )
    archive = opener.archive(file)
    members: Iterable[Member] = archive.infolist() if isinstance(archive, zipfile.ZipFile) else archive
    for member in members:
        link = member.linkname if isinstance(member, tarfile.TarInfo) else ""
        if _leaves_folder(_member_name(member)) or _leaves_folder(link):
            problems.append(
                f"{file} has the member {_member_name(member)!r}, which points outside its folder. Do not unpack this "
                "archive; download it again from its publisher."
            )
        elif member.isfile() if isinstance(member, tarfile.TarInfo) else not member.is_dir():
            yield member


def _leaves_folder(name: str) -> bool:
    path = PureWindowsPath(name)  # Knows both separators, and drives.
    return bool(path.anchor) or ".." in path.parts


def _member_name(member: Member) -> str:
    return member.filename if isinstance(member, zipfile.ZipInfo) else member.name


def _size(member: Member) -> int:
    return member.file_size if isinstance(member, zipfile.ZipInfo) else member.size
