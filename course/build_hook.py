"""A build hook that puts the lessons in the wheel. An editable install uses the checkout's."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LessonData(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root = Path(self.root)
        for pattern in ("source/*/**/*", "release/*/**/*", "course/pages/*", "nbgrader_config.py"):
            for path in root.glob(pattern):
                parts = path.relative_to(root).parts
                if path.is_file() and not any(part.startswith((".", "__py")) for part in parts):
                    build_data["force_include"][str(path)] = "/".join(["hostwait/_data", *parts])
