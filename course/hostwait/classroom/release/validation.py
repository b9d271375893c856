"""nbgrader's check of cell metadata, without checking its own schema again for every cell."""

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
            return super().preprocess(nb, resources)  # It fails in nbgrader's own words.
        return nb, resources


class _Validator(MetadataValidator):
    schema: Any

    def __init__(self) -> None:
        super().__init__()
        self._compiled = validator_for(self.schema)(self.schema)
        self.schema = True  # Admits anything, so that only the rules beyond the schema are left.

    def validate_nb(self, nb: NotebookNode) -> None:
        for cell in nb.cells:
            marks = cell.metadata.get("nbgrader")
            if marks is not None and not self._compiled.is_valid(marks):
                raise ValidationError("The metadata does not fit nbgrader's schema.")
        super().validate_nb(nb)
