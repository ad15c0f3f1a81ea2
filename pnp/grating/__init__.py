"""The joint fit of absorption and phase to a grating scan with one exposure a view. The names load on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
