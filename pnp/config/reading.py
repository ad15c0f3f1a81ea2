"""How a scan's file is read, and what the file lacks."""

from pnp.config.options import Options


class ReadingOptions(Options):
    """How a scan's file is read, and what the file lacks."""
