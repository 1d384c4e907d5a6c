"""Choose, repair and publish training data. Scoring adds columns; selecting reads them."""

import lazy_loader

__version__ = "0.2.0"

# The stub beside this file lists the public names. Each is imported on first use, so torch loads only when needed.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
