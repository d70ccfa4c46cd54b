"""The paths that tar, zip, unzip and 7z overwrite or remove."""

import os
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import replace

from interlock_executors.terminal.losses.collector import LossCollector, UnresolvedError
from interlock_executors.terminal.losses.file_programs import Handler
from interlock_executors.terminal.losses.invocation import Invocation

_TAR_OPTIONS = (
    "-f --file -C --directory -T --files-from -X --exclude-from --exclude -I --use-compress-program "
    "--strip-components --transform --xform"
)
_MAX_LISTED_BYTES = 64 * 2**20  # Listing a compressed tar file decompresses all of it.


def _record_tar(call: Invocation, collector: LossCollector) -> None:
    words = list(call.arguments)
    if words and not words[0].startswith("-"):  # In `tar xfC a.tar out`, the values follow the letters.
        letters, values = words[0], iter(words[1:])
        words = [f"-{letter}{next(values, '') if letter in 'fCTXI' else ''}" for letter in letters]
        words += values
    arguments = replace(call, arguments=words).parse_arguments(_TAR_OPTIONS)
    archive = (
        call.get_path(name) if (name := "".join(arguments.get_values("-f --file")[-1:])).strip("-") else ""
    )
    directory = os.path.join(call.directory, *arguments.get_values("-C --directory"))
    if archive and arguments.has_option("-c --create --delete"):
        collector.record_write(archive)
    if arguments.has_option("--remove-files"):
        if arguments.has_option("-T --files-from"):
            raise UnresolvedError
        for operand in arguments.operands:
            collector.record_removal(os.path.join(directory, operand))
    if not arguments.has_option("-x --extract --get") or arguments.has_option(
        "-O --to-stdout -k --keep-old-files"
    ):
        return
    if arguments.has_option("-P --absolute-names"):
        raise UnresolvedError
    strip_count = "".join(arguments.get_values("--strip-components")[-1:]) or "0"
    if arguments.has_option("--transform --xform --recursive-unlink") or not strip_count.isdecimal():
        collector.record_write(directory, recursive=True)
    else:
        _record_extraction(archive, directory, int(strip_count), collector)


def _record_unzip(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments("-d -P")
    if arguments.operands and not arguments.has_option("-l -t -p -c -v -z -Z -n"):
        directory = os.path.join(call.directory, *arguments.get_values("-d"))
        archive = "" if arguments.has_option("-j") else call.get_path(arguments.operands[0])
        _record_extraction(archive, directory, 0, collector)


def _record_zip(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments()
    if arguments.has_option("-m --move"):
        for name in arguments.operands[1:]:
            collector.record_removal(call.get_path(name))


def _record_7z(call: Invocation, collector: LossCollector) -> None:
    subcommand, *operands = [word for word in call.arguments if not word.startswith("-")] or [""]
    if subcommand in ("x", "e") and operands and "-so" not in call.arguments:
        directory = os.path.join(call.directory, *(word[2:] for word in call.arguments if word[:2] == "-o"))
        _record_extraction(call.get_path(operands[0]) if subcommand == "x" else "", directory, 0, collector)
    elif "-sdel" in call.arguments:
        for name in operands[1:] or ["."]:
            collector.record_removal(call.get_path(name))


def _record_extraction(archive: str, directory: str, strip_count: int, collector: LossCollector) -> None:
    """An archive that can't be listed now may overwrite anything in `directory`."""
    if collector.is_covered(directory):
        return
    try:
        for member in _list_members(archive):
            if components := [name for name in member.split("/") if name][strip_count:]:
                collector.record_removal(os.path.join(directory, *components), recursive=False)
    except Exception:  # Each decompressor has errors of its own for a damaged archive.
        collector.record_write(directory, recursive=True)


def _list_members(archive: str) -> Iterator[str]:
    if not os.path.isfile(archive) or os.path.getsize(archive) > _MAX_LISTED_BYTES:
        raise UnresolvedError
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar_file:
            yield from (member.name for member in tar_file if not member.isdir())
    else:
        with zipfile.ZipFile(archive) as zip_file:
            yield from zip_file.namelist()


ARCHIVE_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("tar", "gtar", "bsdtar"), _record_tar),
    **dict.fromkeys(("7z", "7za", "7zz"), _record_7z),
    "unzip": _record_unzip,
    "zip": _record_zip,
}
