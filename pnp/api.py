"""The names of `operators` and `denoisers` that users reach through `pnp`."""

from denoisers.base import Denoiser as Denoiser
from denoisers.diagnostics import largest_stretch as largest_stretch
from denoisers.noise import estimate_noise as estimate_noise
from denoisers.registry import as_denoiser as as_denoiser
from denoisers.registry import denoiser as denoiser
from denoisers.registry import denoiser_names as denoiser_names
from operators.absorption import Absorption as Absorption
from operators.diagnostics import dot_test as dot_test
from operators.diagnostics import operator_norm as operator_norm
from operators.fbp import NoFBP as NoFBP
from operators.fbp import fbp as fbp
from operators.geometry import cone_beam as cone_beam
from operators.geometry import fan_beam as fan_beam
from operators.geometry import parallel_beam as parallel_beam
from operators.geometry import vector_geometry as vector_geometry
from operators.grid import Grid as Grid
from operators.interop import from_astra as from_astra
from operators.interop import from_tomosipo as from_tomosipo
from operators.interop import to_astra as to_astra
from operators.interop import to_tomosipo as to_tomosipo
from operators.linear import Operator as Operator
from operators.phase import DifferentialPhase as DifferentialPhase
