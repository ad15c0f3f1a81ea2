"""Choose the type and the one scale in which an output holds its values."""

from pathlib import Path

import numpy as np

from pnp.config.storing import parse_values
from pnp.findings import Finding
from pnp.images.stack import UNSCALED, Encoding
from pnp.scan import Frames
from pnp.storage.formats import FOLDER, TIFF_SUFFIXES, format_of


def kept_encoding(output: Path, given: Encoding) -> Encoding:
    """An integer input's own type and scaling, as far as the output can hold them."""
    if given.scaling is None:
        raise ValueError("The input's slices have no one slope and intercept to keep; leave out --dtype input.")
    if given.scaling == UNSCALED:
        return given
    check_scalable(output, "input's")
    if given.dtype != np.int16 or format_of(output) not in (*TIFF_SUFFIXES, FOLDER):
        return given
    slope, intercept = given.scaling  # ImageJ calibrates only unsigned numbers, and stores signed ones so itself
    return Encoding(np.dtype(np.uint16), (slope, intercept - 2**15 * slope))


def check_scalable(output: Path, whose: str = "integers'") -> None:
    if format_of(output) == ".npy":
        raise ValueError(f"{output} has no place for the {whose} scaling; name another format, or --dtype float32.")


def fitted_encoding(slices: Frames, dtype: str, value_range: str | None, units: str) -> tuple[Encoding, list[Finding]]:
    """Unsigned integers that span `value_range`, or else all the slices' values; and what that does to them."""
    limits = parse_values(value_range) if value_range else (-np.inf, np.inf)
    low, high, clipped, unknown = np.inf, -np.inf, 0, 0
    for index in range(slices.shape[0]):
        values = slices[index]
        if not np.isfinite(ends := [values.min(), values.max()]).all():
            values = values[np.isfinite(values)]
            unknown += slices.shape[1] * slices.shape[2] - values.size
            ends = [values.min(initial=np.inf), values.max(initial=-np.inf)]
        low, high = min(low, float(ends[0])), max(high, float(ends[1]))
        if ends[0] < limits[0] or ends[1] > limits[1]:
            clipped += int(np.count_nonzero(values < limits[0]) + np.count_nonzero(values > limits[1]))
    low, high = limits if value_range else (low, high) if low <= high else (0.0, 0.0)
    slope = (high - low) / np.iinfo(dtype).max or 1.0
    scale = {"dtype": dtype, "low": low, "high": high, "slope": slope, "units": f" {units}" * (units != "unknown")}
    findings = [Finding("scale", "The {dtype} values span {low:.6g} to {high:.6g}{units}, {slope:.3g} apart.", scale)]
    if clipped:
        share = {"voxels": clipped, "percent": 100 * clipped / np.prod(slices.shape).item()}
        wording = "{voxels} voxels ({percent:.2g}%) lie outside --value-range, and were clipped."
        findings.append(Finding("clipped", wording, share, warning=True))
    if unknown:
        wording = "{voxels} voxels are NaN or infinite, and were stored as an end of that span."
        findings.append(Finding("not-finite", wording, {"voxels": unknown}, warning=True))
    return Encoding(np.dtype(dtype), (slope, low)), findings
