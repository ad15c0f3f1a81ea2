"""How counts become line integrals, and which part of the detector is used."""

from pnp.config.options import Options


class CorrectionOptions(Options):
    """How counts become line integrals, and which part of the detector is used."""
