"""The paths that rm, cp, mv and similar programs remove or overwrite."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from interlock_executors.terminal.analysis.options import Arguments
from interlock_executors.terminal.losses.collector import LossCollector, UnresolvedError
from interlock_executors.terminal.losses.invocation import UNKNOWN, Invocation

Handler = Callable[[Invocation, LossCollector], None]

_COPY_OPTIONS = "-t --target-directory -S --suffix"
_RSYNC_OPTIONS = (
    "-e --rsh -f --filter --exclude --include --exclude-from --include-from --files-from -T --temp-dir "
    "--chmod --chown --link-dest --backup-dir --bwlimit --timeout --port --log-file"
)
_REMOTE_PATH = re.compile(r"[^/]+:")
_OUTPUT_OPTIONS = {"wget": "-O --output-document", "sort": "-o --output", "pg_dump": "-f --file"}
_COMPRESSED_SUFFIXES = {"gzip": ".gz", "pigz": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_DECOMPRESSORS = {"gunzip": "gzip", "bunzip2": "bzip2", "unxz": "xz", "unzstd": "zstd"}
_DESTRUCTIVE_SQL = re.compile(r"\b(drop|delete|update|replace)\s|\.restore", re.IGNORECASE)


def _record_remove(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments()
    has_recursive_option = any(
        name in ("-r", "-R") or name.startswith("--r") for name, _ in arguments.options
    )
    recursive = has_recursive_option or call.program in ("rimraf", "del-cli")
    for name in filter(None, arguments.operands):
        collector.record_removal(call.get_path(name), recursive=recursive)


def _record_overwrite(call: Invocation, collector: LossCollector) -> None:
    valued_options = {"truncate": "-s --size -r --reference", "shred": "-n --iterations -s --size"}
    for name in call.parse_arguments(valued_options.get(call.program, "")).operands:
        collector.record_write(call.get_path(name))


def _record_output_option(call: Invocation, collector: LossCollector) -> None:
    options = _OUTPUT_OPTIONS[call.program]
    for name in call.parse_arguments(options).get_values(options):
        if name != "-":
            collector.record_write(call.get_path(name))


def _record_curl(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments("-o --output --output-dir -H --header -d --data -X -u -A")
    names = [name for name in arguments.get_values("-o --output") if name != "-"]
    if arguments.has_option("-O --remote-name --remote-name-all"):
        names += (os.path.basename(re.split("[?#]", url)[0]) for url in arguments.operands)
    for name in filter(None, names):
        collector.record_write(call.get_path(os.path.join(*arguments.get_values("--output-dir")[-1:], name)))


def _record_awk(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments("-i --include -f --file -e --source -v -F")
    if "inplace" in arguments.get_values("-i --include"):
        for name in arguments.operands[0 if arguments.has_option("-f --file -e --source") else 1 :]:
            collector.record_removal(call.get_path(name), recursive=False)


def _record_patch(call: Invocation, collector: LossCollector) -> None:
    """Records the file that the arguments name. The paths inside the patch are not read."""
    arguments = call.parse_arguments("-i --input -p --strip -d --directory -o --output -F -r -z -B")
    if not arguments.has_option("--dry-run"):
        for name in arguments.get_values("-o --output") or arguments.operands[:1]:
            collector.record_write(call.get_path(os.path.join(*arguments.get_values("-d --directory"), name)))


def _record_venv(call: Invocation, collector: LossCollector) -> None:
    """`--clear` deletes everything in the directory, whether or not it is a virtual environment."""
    arguments = call.parse_arguments("-m -p --python --prompt")
    is_venv = call.program == "virtualenv" or arguments.get_values("-m")[:1] in (["venv"], ["virtualenv"])
    if is_venv and arguments.has_option("--clear"):
        for name in arguments.operands:
            collector.record_write(call.get_path(name), recursive=True)


def _record_dd(call: Invocation, collector: LossCollector) -> None:
    for argument in call.arguments:
        if argument.startswith(("of=", UNKNOWN)):
            collector.record_write(call.get_path(argument.removeprefix("of=")))


def _record_in_place_edit(call: Invocation, collector: LossCollector) -> None:
    script_options = "-e --expression -f --file" if call.program != "perl" else "-e -E"
    # The rest of a word after `-i` is a backup suffix, and BSD's sed takes an empty one as its own word.
    words = [re.sub(r"^(-(?![IM])[a-zA-Z0-9]*?i).*", r"\1", word) for word in call.arguments if word]
    arguments = replace(call, arguments=words).parse_arguments(f"{script_options} -M -I")
    if arguments.has_option("-i --in-place"):
        for name in arguments.operands[0 if arguments.has_option(script_options) else 1 :]:
            collector.record_removal(call.get_path(name), recursive=False)
            if arguments.has_option("--follow-symlinks"):
                collector.record_write(call.get_path(name))


def _record_compression(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments("-S --suffix -T --threads -p -o")
    if arguments.has_option("-c --stdout --to-stdout -t --test -l --list"):
        return
    suffix = _COMPRESSED_SUFFIXES[_DECOMPRESSORS.get(call.program, call.program)]
    keeps_input = not arguments.has_option("--rm") if suffix == ".zst" else arguments.has_option("-k --keep")
    for name in arguments.get_values("-o"):
        collector.record_write(call.get_path(name))
    for path in map(call.get_path, arguments.operands):
        if not keeps_input:
            collector.record_removal(path)
        if arguments.has_option("-f --force"):
            collector.record_removal(path.removesuffix(suffix) if path.endswith(suffix) else path + suffix)


def _record_sqlite(call: Invocation, collector: LossCollector) -> None:
    operands = call.parse_arguments().operands
    if operands and _DESTRUCTIVE_SQL.search(" ".join([*operands[1:], call.stdin()])):
        collector.record_write(call.get_path(operands[0]))


def record_move(call: Invocation, collector: LossCollector) -> None:
    """Records the sources of `mv` as well: undo can't move back what it has no backup of."""
    arguments = call.parse_arguments(_COPY_OPTIONS)
    for source, destination in _pair_operands(call, arguments, collector):
        collector.record_removal(source)
        collector.record_removal(destination)
        _track_symlinks(source, destination, collector)


def _record_link(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments(_COPY_OPTIONS)
    if len(arguments.operands) == 1 and not arguments.has_option("-t --target-directory"):
        arguments.operands.append(".")
    pairs = _pair_operands(call, arguments, collector)
    for target, (source, destination) in zip(arguments.operands, pairs, strict=False):
        if arguments.has_option("-f --force"):
            collector.record_removal(destination, recursive=False)
        if UNKNOWN not in destination:
            is_verbatim = arguments.has_option("-s --symbolic") and not arguments.has_option("-r --relative")
            link = collector.resolve_path(destination, follow=False)
            collector.new_symlinks[link] = target if is_verbatim else source


def _record_copy(call: Invocation, collector: LossCollector) -> None:
    install_options = "-m --mode -o --owner -g --group" if call.program == "install" else ""
    arguments = call.parse_arguments(f"{_COPY_OPTIONS} {install_options}")
    if arguments.has_option("-n --no-clobber") or (
        call.program == "install" and arguments.has_option("-d --directory")
    ):
        return
    for source, destination in _pair_operands(call, arguments, collector):
        _record_merge(source, destination, collector)
        if arguments.has_option("-a --archive -r -R --recursive -P -d") and UNKNOWN not in source:
            _track_symlinks(source, destination, collector)


def _record_rsync(call: Invocation, collector: LossCollector) -> None:
    arguments = call.parse_arguments(_RSYNC_OPTIONS if call.program == "rsync" else "-P -i -o -F -J -l -c")
    if len(arguments.operands) < 2 or arguments.has_option("-n --dry-run --list-only"):
        return
    *sources, target = arguments.operands
    removes_sources = arguments.has_option("--remove-source-files")
    if _REMOTE_PATH.match(target) or (removes_sources and any(map(_REMOTE_PATH.match, sources))):
        collector.losses.external_resources.add("files on another host")
        return
    deletes = any(name.startswith("--del") for name, _ in arguments.options)
    for source in sources:
        path, destination = call.get_path(source), call.get_path(target)
        if arguments.has_option("-R --relative --files-from") and call.program == "rsync":
            collector.record_write(destination, recursive=True)
        elif os.path.isdir(destination):
            destination = os.path.join(destination, os.path.basename(source.rpartition(":")[2]))
        if deletes or _REMOTE_PATH.match(source):
            collector.record_write(destination, recursive=True)
        else:
            _record_merge(path, destination, collector)
        if removes_sources:
            collector.record_removal(path)


def _pair_operands(
    call: Invocation, arguments: Arguments, collector: LossCollector
) -> Iterator[tuple[str, str]]:
    """Yields the absolute path of each source of cp, mv, ln or install, with that of its destination."""
    directories = arguments.get_values("-t --target-directory")
    if not arguments.operands:
        return
    *sources, target = [*arguments.operands, *directories[-1:]]
    if not sources and UNKNOWN in target:
        raise UnresolvedError
    target = call.get_path(target)
    replaces_target = arguments.has_option("-T --no-target-directory") or (
        call.program == "ln" and arguments.has_option("-n -h --no-dereference") and os.path.islink(target)
    )
    is_directory = UNKNOWN not in target and os.path.isdir(collector.resolve_path(target, follow=True))
    will_be_directory = not os.path.lexists(target) and (len(sources) > 1 or target.endswith("/"))
    for source in sources:
        name = (
            source.lstrip("/") if arguments.has_option("--parents") else os.path.basename(source.rstrip("/"))
        )
        is_inside = (is_directory or will_be_directory) and not replaces_target
        yield call.get_path(source), os.path.join(target, name) if is_inside else target


def _record_merge(source: str, destination: str, collector: LossCollector) -> None:
    """Records the files in `destination` that a recursive copy of `source` overwrites."""
    directory, name = os.path.split(destination)
    if UNKNOWN in name and name == os.path.basename(source.rstrip("/")):
        collector.record_write(directory, recursive=True)
    elif UNKNOWN in source or not os.path.lexists(source):
        collector.record_write(destination, recursive=True)
    elif os.path.isdir(source) and os.path.isdir(destination):
        for child in os.listdir(source):
            _record_merge(os.path.join(source, child), os.path.join(destination, child), collector)
    else:
        collector.record_write(destination)


def _track_symlinks(source: str, destination: str, collector: LossCollector) -> None:
    source, destination = (collector.resolve_path(path, follow=False) for path in (source, destination))
    if target := collector.read_symlink(source):
        collector.new_symlinks[destination] = target
    elif os.path.isdir(source):
        collector.moved_directories[destination] = source


FILE_HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("rm", "unlink", "rmdir", "rimraf", "del-cli", "srm"), _record_remove),
    **dict.fromkeys(("tee", "sponge", "truncate", "shred"), _record_overwrite),
    **dict.fromkeys(("sed", "gsed", "perl"), _record_in_place_edit),
    **dict.fromkeys(("awk", "gawk"), _record_awk),
    **dict.fromkeys(("python", "python3", "virtualenv"), _record_venv),
    **dict.fromkeys(("cp", "install"), _record_copy),
    **dict.fromkeys(("rsync", "scp"), _record_rsync),
    **dict.fromkeys(_OUTPUT_OPTIONS, _record_output_option),
    **dict.fromkeys((*_COMPRESSED_SUFFIXES, *_DECOMPRESSORS), _record_compression),
    "curl": _record_curl,
    "dd": _record_dd,
    "ln": _record_link,
    "mv": record_move,
    "patch": _record_patch,
    "sqlite3": _record_sqlite,
}
