"""Finds the pairs in a directory, in our layout or in that of a public benchmark."""

from dataclasses import dataclass
from pathlib import Path

from reflect_jax.errors import FileError
from reflect_jax.media.listing import list_photos, match_by_stem

# The subdirectories of the inputs and of the ground truth: ours; Real20's, OpenRR's and repackaged SIR2's; Nature's.
_SUBDIRECTORY_LAYOUTS = (("blended", "transmission"), ("blended", "transmission_layer"), ("testB", "testA1"))


@dataclass(frozen=True)
class Pair:
    """The files of one scene."""

    name: str
    """Unique within the dataset, and valid as a file stem."""
    blended: Path
    transmission: Path
    auxiliary_views: list[Path]


def list_pairs(directory: Path, *, one_view: bool = False) -> list[Pair]:
    """The pairs in `directory`. An unmatched file is an error, because skipping it would bias the mean."""
    for layout in _SUBDIRECTORY_LAYOUTS:
        if all((directory / name).is_dir() for name in layout):
            pairs = _list_subdirectory_pairs(directory, *layout, one_view=one_view)
            break
    else:
        pairs = _list_sir2_pairs(directory)
    if not pairs:
        layouts = ", or ".join(f"{blended}/ and {transmission}/" for blended, transmission in _SUBDIRECTORY_LAYOUTS)
        raise FileError(directory, f"contains no pairs; it must have {layouts}, or SIR2's m and g files")
    return pairs


def _list_subdirectory_pairs(directory: Path, blended: str, transmission: str, *, one_view: bool) -> list[Pair]:
    pairs = []
    for stem, files in match_by_stem(directory, blended, transmission, optional="second").items():
        if missing := {blended, transmission} - set(files):
            raise FileError(next(iter(files.values())), f"has no matching file in {min(missing)}/")
        auxiliary_views = [files["second"]] if "second" in files else []
        if (burst_directory := directory / "second" / stem).is_dir():
            auxiliary_views += list_photos(burst_directory)
        pairs.append(Pair(stem, files[blended], files[transmission], [] if one_view else auxiliary_views))
    return pairs


def _list_sir2_pairs(directory: Path) -> list[Pair]:
    """SIR2 has a directory for each scene. A field of the stem is `m` for the input and `g` for the target."""
    paths = {(path.parent, *path.stem.split("-")): path for path in list_photos(directory, recursive=True)}
    pairs: dict[str, Pair] = {}
    for key, path in paths.items():
        if "m" not in key:
            continue
        transmission = paths.get(tuple("g" if field == "m" else field for field in key))
        if transmission is None:
            raise FileError(path, "has no ground truth file with g in place of m")
        name = "-".join(path.parent.relative_to(directory).parts) or path.stem
        if name in pairs:
            raise FileError(path, f"has the same scene name, {name}, as {pairs[name].blended}")
        pairs[name] = Pair(name, path, transmission, [])
    return list(pairs.values())
