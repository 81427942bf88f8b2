"""Answers for the module and the distribution `onnxruntime`, unless a real one is installed.

Python imports this at every start, so it imports little itself.
"""

import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.metadata import Distribution, DistributionFinder
    from types import ModuleType

_NAME = "onnxruntime"


class _StandIn:
    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name == _NAME else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        import bayplan

        sys.modules[_NAME] = bayplan

    def find_distributions(
        self, context: "DistributionFinder.Context | None" = None
    ) -> "list[Distribution]":
        """Only when asked by name, so that an installer does not take it for the real one."""
        if context is None or (context.name or "").lower() != _NAME:
            return []
        from importlib.metadata import Distribution
        from pathlib import Path

        from bayplan._session_options import ONNXRUNTIME_VERSION

        class Named(Distribution):
            def read_text(self, filename: str) -> str | None:
                fields = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {ONNXRUNTIME_VERSION}\n"
                return fields if filename == "METADATA" else None

            def locate_file(self, path: "str | os.PathLike[str]") -> Path:
                return Path(__file__).parent / path

        return [Named()]


_is_preferred = os.environ.get("BAYPLAN_ONNXRUNTIME") == "1"
sys.meta_path.insert(0 if _is_preferred else len(sys.meta_path), _StandIn())
