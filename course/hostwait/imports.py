"""An import hook that patches a module when the program imports it, so we need not import it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self, name: str, adjust: Callable[[Any], None]) -> None:
        self.name = name
        self.adjust = adjust

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # One loader may serve many modules.
                    self.adjust(module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec


def when_imported(name: str, adjust: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adjust(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, adjust))
