"""Scans in, volumes out. The names load on first use, so that checking a path needs no heavy library."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
