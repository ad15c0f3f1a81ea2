"""A scan in image files: which are the projections, flats and darks, and which are strays."""

import glob
import re
from pathlib import Path

import numpy as np

from pnp.files.found import Found, role, words
from pnp.files.frames import joined
from pnp.files.series import IMAGE_READERS, Series, grouped, image_files, ordered, read_images
from pnp.files.tiffs import calibration
from pnp.scan import Frames
from pnp.storage.errors import listed

KEEP_THEIR_ANGLES = "the others keep their angles."
_RESULTS = {"rec", "recon", "reco", "reconstruction", "slice", "slices", "volume", "preview", "thumbnails"}


def read_image_file(path: Path, found: Found) -> None:
    frames = read_images([path], found)
    found.fields.update(projections=frames[0] if len(frames) == 1 else frames, pixel_size=calibration(path))
    _store_times("projections", [path], found)
    _notice_sinograms(path.stem, found)
    if len(frames) == 1 and re.search(r"\d", path.stem) and "sino" not in path.stem.lower():
        series = grouped(image_files(path.parent.glob("*"), (path.suffix.lower(),)), path.parent).values()
        if (count := next((len(each) for each in series if path in each), 1)) > 1:
            found.notes.append(f"It was read as a sinogram. If it is one view of {count}, name their folder instead.")


def read_folder(folder: Path, found: Found) -> None:
    inside = [each for each in folder.iterdir() if each.is_dir() and each.name[0] != "."]
    files, pattern = [path for each in (folder, *inside) for path in each.glob("*")], found.options.projections
    matched = _match(pattern, folder, inside_first=True) if pattern else files
    kind = _format(matched, folder, found)
    groups = grouped(image_files(files, kind), folder)
    stated = {
        path.resolve() for name in (found.options.flats, found.options.darks) if name for path in _match(name, folder)
    }
    groups = {name: paths for name, paths in groups.items() if not stated or paths[0].resolve() not in stated}
    if not groups and not found.options.projections:
        others = sorted(each.name for each in folder.iterdir() if each.name[0] != ".")
        raise ValueError(f"it holds no image files of projections, but {listed(others)}; name the scan's own file.")
    if pattern:
        matches = grouped(image_files(matched, kind), folder)
        name = _largest(matches, f"image files that match {pattern}", found)
        views = ordered(name, matches[name], folder)
    else:
        name = _largest(groups, "image files", found)
        views = ordered(name, groups[name], folder)
    groups.pop(name, None)
    found.notes.append(f"The projections are {_span(views.paths)}.")
    references = {key: _references(key, groups, views, folder, kind, found) for key in ("flats", "darks")}
    if groups:
        found.notes.append(f"Left out: {listed(_span(paths) for paths in groups.values())}.")
    store_views(views, found, references["flats"] + references["darks"])
    found.fields["pixel_size"] = calibration(views.paths[0])
    _place_flats(references["flats"], views, found)
    _notice_sinograms(f"{folder.resolve().name} {name}", found)


def store_views(views: Series, found: Found, others: list[Series]) -> None:
    """Store the projections, and report the numbers that neither they nor `others` on the same counter have."""
    frames = found.fields["projections"] = views.frames(found)
    _store_times("projections", views.paths, found)
    found.sources += [*{path.parent for path in views.paths}, *views.paths]
    if views.counter is None or (views.counter % 1).any() or views.counter[-1] > 2**52:
        return
    counter = views.counter.astype(np.intp)
    shared = [each.counter for each in others if each.counter is not None and not np.isin(each.counter, counter).any()]
    places = counter - np.searchsorted(np.unique(np.concatenate([[], *shared])), counter)
    stride = np.gcd.reduce(np.diff(places))
    gaps = np.flatnonzero(np.diff(places) > stride)
    if 0 < len(gaps) < len(counter) / 2:  # more, and the numbers are times or angles
        ends = [dict.fromkeys((counter[gap] + stride, counter[gap + 1] - stride)) for gap in gaps]
        missing = f"umber {listed(' to '.join(map(str, each)) for each in ends)} of {views.name} is missing"
        if len(frames) != len(counter) or found.options.steps or (found.options.axes or "view")[:4] != "view":
            raise ValueError(f"n{missing}; put it back.")
        found.fields["view_numbers"] = (places - places[0]) // stride
        found.notes.append(f"N{missing}; {KEEP_THEIR_ANGLES}")


def named_images(key: str, name: str, folder: Path, found: Found) -> Frames:
    """The flats or darks in the image file, folder or pattern `name`."""
    matched = _match(name, folder)
    kinds = [*IMAGE_READERS, (found.sources[0].suffix.lower(),)] if found.options.raw_shape else IMAGE_READERS
    if not (paths := next(filter(None, (image_files(matched, kind) for kind in kinds)), None)):
        raise ValueError(f"there is no dataset, or HDF5, .npy or image file, {name}, here or in {folder}.")
    return _stack(key, [ordered(each, group, folder) for each, group in grouped(paths, folder).items()], found)


def _stack(key: str, series: list[Series], found: Found) -> Frames:
    frames, paths = joined([each.frames(found) for each in series]), [path for each in series for path in each.paths]
    found.sources += paths
    _store_times(key, paths, found)
    return frames


def _store_times(key: str, paths: list[Path], found: Found) -> None:
    if found.file_times.keys() >= {*paths}:
        times = np.concatenate([found.file_times[path] for path in paths], dtype=np.float64)
        found.times[key] = times if np.ptp(times) else times[:1]  # one time serves for any order of the axes


def _format(files: list[Path], folder: Path, found: Found) -> tuple[str, ...]:
    """The suffixes of the first format in which these files hold a series of views, or else anything but pictures."""
    present = [kind for kind in IMAGE_READERS if image_files(files, kind)]
    stacks = [kind for kind in present if kind != (".png",)]  # a PNG file holds one frame
    for kind in present if present != stacks[:1] else ():
        for name, paths in grouped(image_files(files, kind), folder).items():
            if not _RESULTS & set(words(name)) and (len(paths) > 2 or _count_frames(paths, found) > 2):
                return kind
    return next(iter(stacks), ())


def _match(name: str, folder: Path, inside_first: bool = False) -> list[Path]:
    """The files that a path or pattern names, from the working folder or else from the scan's; folders are opened."""
    for root in (Path(), folder)[:: -1 if inside_first else 1]:
        whole = root / name
        start = next(each for each in (whole, *whole.parents) if each.exists() or each == each.parent)
        rest = glob.glob(str(whole.relative_to(start)), root_dir=start)  # a folder that exists may have [ in its name
        paths = [whole] if whole.exists() else [start / each for each in rest]
        if paths:
            return [file for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
    return []


def _largest(groups: dict[str, list[Path]], description: str, found: Found) -> str:
    """The longest series that is not called flats, darks or results, unless another could be the scan as well."""
    names = [name for name in groups if not _RESULTS & set(words(name))] or list(groups)
    sizes = {name: _count_frames(groups[name], found) for name in names}
    longest = max(sizes.values(), default=0)
    long = sorted(
        (name for name in names if sizes[name] >= max(longest / 20, min(longest, 3))), key=lambda n: -sizes[n]
    )
    shared = " ".join(word for word in words(" ".join(long[:1])) if all(word in words(name) for name in long))
    if not (scans := [name for name in long if not role(name, shared)]):
        raise ValueError(f"it holds no {description} that could be projections; name the scan's own file or folder.")
    if len(scans) > 1 and 2 * sizes[scans[1]] >= sizes[scans[0]]:
        raise ValueError(f"it holds several series ({listed(scans)}); choose one with --projections and a pattern.")
    return scans[0]


def _count_frames(paths: list[Path], found: Found) -> int:
    try:
        return len(paths) * len(read_images(paths[:1], found))
    except ValueError:  # a stray screenshot is no obstacle, and a file that is needed is opened again
        return len(paths)


def _references(
    key: str, groups: dict[str, list[Path]], views: Series, folder: Path, kind: tuple[str, ...], found: Found
) -> list[Series]:
    """Take the flats or darks out of `groups`, or else from a folder beside the scan's that is called so."""
    if getattr(found.options, key):
        return []
    root, chosen = folder, {name: groups.pop(name) for name in list(groups) if role(name, views.name) == key}
    if not chosen:
        root = folder.resolve().parent
        beside = [each for each in root.glob("*/") if role(each.name, folder.resolve().name) == key]
        beside = [
            each
            for each in beside
            if set(words(each.name)[:-1]) <= {*words(folder.resolve().name), "open", "flat", "dark"}
        ]
        chosen = grouped(image_files(beside[0].glob("*"), kind), root) if len(beside) == 1 else {}
    series = [ordered(name, chosen[name], root) for name in sorted(chosen, key=lambda name: _moment(name) or 0)]
    if series:
        found.fields[key] = _stack(key, series, found)
        found.notes.append(f"The {key} are {listed(_span(each.paths) for each in series)}.")
    return series


def _moment(name: str) -> int | None:
    """0 for a name that says before the scan, 1 for after it."""
    if re.search(r"after|post|\bend\b|final", " ".join(words(name))):
        return 1
    return 0 if re.search(r"before|\bpre|start|begin|initial", " ".join(words(name))) else None


def _place_flats(flats: list[Series], views: Series, found: Found) -> None:
    places: list[int] = []
    for series in flats:
        if (
            views.counter is not None
            and series.counter is not None
            and not np.isin(series.counter, views.counter).any()
        ):
            places += np.searchsorted(views.counter, series.counter).tolist()
        elif any(_moment(each.name) for each in flats):
            places += [len(found.fields["projections"]) * (_moment(series.name) or 0)] * len(series.frames(found))
    if places and len(places) == found.fields["flats"].shape[0]:
        found.fields["flat_positions"] = places


def _notice_sinograms(name: str, found: Found) -> None:
    if found.options.axes or len(found.fields["projections"].shape) != 3 or " sino" not in " ".join(["", *words(name)]):
        return
    if "view_numbers" in found.fields:
        raise ValueError("some of its numbered sinograms are missing, which would shift the slices; put them back.")
    found.axes["projections"] = "row,view,column"
    found.notes.append("By their name, the images were taken as sinograms (--axes says otherwise).")


def _span(paths: list[Path]) -> str:
    first = f"{paths[0].parent.name}/{paths[0].name}"
    return first if len(paths) == 1 else f"{first} to {paths[-1].name} ({len(paths)} files)"
