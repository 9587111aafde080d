"""Short public names for packages that lie inside the layers."""

import sys


def stand_for(name: str, layer: str) -> None:
    """Make a module that is being imported the same as the layer's package, submodules and all."""
    real = name.replace(".", f".{layer}.")
    for loaded, module in list(sys.modules.items()):
        if f"{loaded}.".startswith(f"{real}."):
            sys.modules[name + loaded.removeprefix(real)] = module
