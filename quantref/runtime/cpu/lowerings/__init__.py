"""From steps to kernel calls, one module a family. Importing this package registers them all."""

from importlib import import_module
from pkgutil import iter_modules

from quantref.runtime.cpu.lowerings.traced import register_last_resort

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
register_last_resort()
