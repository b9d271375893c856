"""A faster version of nbgrader's cell metadata check. It compiles the JSON schema only once."""

from typing import Any

from jsonschema.validators import validator_for
from nbformat import NotebookNode
from nbgrader.nbgraderformat import MetadataValidator, ValidationError
from nbgrader.preprocessors import CheckCellMetadata


class CheckCells(CheckCellMetadata):
    def preprocess(self, nb: NotebookNode, resources: Any) -> tuple[NotebookNode, Any]:
        try:
            _Validator().validate_nb(nb)
        except ValidationError:
            return super().preprocess(nb, resources)  # Raises nbgrader's own error message.
        return nb, resources


class _Validator(MetadataValidator):
    schema: Any

    def __init__(self) -> None:
        super().__init__()
        self._compiled = validator_for(self.schema)(self.schema)
        self.schema = True  # Accepts anything, so the base class runs only its other checks.

    def validate_nb(self, nb: NotebookNode) -> None:
        for cell in nb.cells:
            metadata = cell.metadata.get("nbgrader")
            if metadata is not None and not self._compiled.is_valid(metadata):
                raise ValidationError("The metadata does not fit nbgrader's schema.")
        super().validate_nb(nb)
