"""Value functions for many related tasks, from little data each.

The calls here take and return NumPy arrays. Under them, `learners`, `network`, `shrinkage`, `ella`,
`td`, `features` and `envs` are pure JAX functions for your own `jit`, `vmap` and `scan`.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gtdella_jax._api import *  # noqa: F403
else:
    # Names load on first use, so that the command line can catch Ctrl-C before JAX is imported.
    def __getattr__(name: str) -> Any:
        if name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        api = importlib.import_module(f"{__name__}._api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
