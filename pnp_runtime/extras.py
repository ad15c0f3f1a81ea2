"""Libraries that only some features need."""

from importlib import import_module
from typing import Any

_WAYS_OUT = {
    "astra": "run pip install 'pnp-ct[astra]'",
    "astropy": "run pip install 'pnp-ct[fits]'",
    "distributed": "run pip install 'pnp-ct[cluster]'",
    "pydicom": "run pip install 'pnp-ct[dicom]'",
    "tomosipo": "install it from github.com/cicwi/tomosipo",
}


def require(module: str, feature: str) -> Any:
    """The module, or one line that says how to get it."""
    try:
        return import_module(module)
    except ImportError as error:
        if error.name != module:
            raise ValueError(f"{feature} needs {module}, which does not load ({error}); reinstall it.") from error
        raise ValueError(f"{feature} needs {module}; {_WAYS_OUT[module]}.") from None
