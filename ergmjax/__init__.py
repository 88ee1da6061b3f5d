"""Phase diagrams, batch simulation and differentiable fits of exponential random graph models."""

import lazy_loader

# The exports are listed in __init__.pyi and imported on first use, so that `ergmjax --help` does not import JAX.
__getattr__, __dir__, _exports = lazy_loader.attach_stub(__name__, __file__)
# Without the subpackages, `from ergmjax import *` neither imports matplotlib nor shadows a user's `plot` or `terms`.
__all__ = [name for name in _exports if name not in ("datasets", "plot", "terms")]
