from . import metrics as metrics
from .api import Absorption as Absorption
from .api import Denoiser as Denoiser
from .api import DifferentialPhase as DifferentialPhase
from .api import Grid as Grid
from .api import NoFBP as NoFBP
from .api import Operator as Operator
from .api import as_denoiser as as_denoiser
from .api import cone_beam as cone_beam
from .api import denoiser as denoiser
from .api import dot_test as dot_test
from .api import fan_beam as fan_beam
from .api import fbp as fbp
from .api import from_astra as from_astra
from .api import from_tomosipo as from_tomosipo
from .api import operator_norm as operator_norm
from .api import parallel_beam as parallel_beam
from .api import to_astra as to_astra
from .api import to_tomosipo as to_tomosipo
from .api import vector_geometry as vector_geometry
from .config import Config as Config
from .config.simulation import Simulation as Simulation
from .files.reader import read_scan as read_scan
from .grating.retrieval import retrieve as retrieve
from .scan import Scan as Scan
from .simulation.scanner import simulate as simulate

__version__: str
