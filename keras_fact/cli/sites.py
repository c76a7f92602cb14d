"""Several targets in one command. Each is adapted on its own, into its own directory."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from keras_fact.cli.options import Options
from keras_fact_launcher import check_paths_exist

_SITE_NAME = re.compile(r"\w[\w .-]*")
_LIST_SUFFIXES = (".csv", ".tsv", ".txt")


def split_sites(
    options: Options, targets: Sequence[str], support_sets: Sequence[str]
) -> list[Options]:
    """Return the options of each site, from all values of `--target` and `--support_set`."""
    named = list(map(_split_name, targets))
    if len(named) < 2 and not any(name for name, _ in named):
        if len(support_sets) > 1:
            raise ValueError("--support_set is given more than once for one --target. Pass one.")
        target, support_set = (next(iter(x), None) for x in (targets, support_sets))
        return [dataclasses.replace(options, target=target, support_set=support_set)]
    if options.command == "predict":
        raise ValueError(
            "`predict` takes one --target. Run it for each site, with that site's model."
        )

    paths = {name or _get_default_name(Path(path)): path for name, path in named}
    if len(set(map(str.casefold, paths))) < len(named) or not all(map(_SITE_NAME.fullmatch, paths)):
        raise ValueError(
            "Each --target needs its own name, of letters, digits, dots and dashes. Write it as in "
            f"--target=north=PATH. Received: {', '.join(targets)}"
        )
    # A site's `review.csv` is in the directory of that name.
    supports = {
        name or Path(path).absolute().parent.name: path
        for name, path in map(_split_name, support_sets)
    }
    if len(supports) < len(support_sets) or not set(supports) <= set(paths):
        raise ValueError(
            f"Each --support_set must name another site of {', '.join(paths)}. Write it as in "
            f"--support_set={next(iter(paths))}=PATH. Received: {', '.join(support_sets)}"
        )
    check_paths_exist([*paths.values(), *supports.values()])
    return [
        dataclasses.replace(
            options,
            site=name,
            target=path,
            support_set=supports.get(name),
            output=options.output and str(Path(options.output, name)),
        )
        for name, path in paths.items()
    ]


def _get_default_name(path: Path) -> str:
    """Return the name of a directory, or that of a list file without its extension."""
    is_list = path.suffix.lower() in _LIST_SUFFIXES and path.expanduser().is_file()
    return path.stem if is_list else path.name


def _split_name(text: str) -> tuple[str | None, str]:
    """Split `NAME=PATH`, unless all of `text` is an existing path."""
    name, separator, path = text.partition("=")
    return (
        (name, path)
        if separator and name and not Path(text).expanduser().exists()
        else (None, text)
    )
