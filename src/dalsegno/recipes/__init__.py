"""Complete models that are trained from the command line."""

from typing import TYPE_CHECKING

from dalsegno import lazy

__all__ = ["load"]

if TYPE_CHECKING:
    from dalsegno.recipes.trained import load
else:
    __getattr__, __dir__ = lazy.attributes(__name__, {"load": "trained"})
