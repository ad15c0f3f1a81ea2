"""Filtered backprojection for circular scans: parallel and fan beam, FDK, and the Hilbert filter for phase."""

from operators.fbp.filters import WINDOWS
from operators.fbp.reconstruction import NoFBP, fbp

__all__ = ["WINDOWS", "NoFBP", "fbp"]
