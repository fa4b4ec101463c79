"""What all specs share."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pointproof.errors import InputError, format_validation_errors


class Spec(BaseModel):
    """Frozen, and strict about unknown fields. A field's docstring is its description in the API."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def parse_spec[S: BaseModel](spec_type: type[S], fields: Any) -> S:
    """Build a spec, or raise InputError with one line that names each bad field."""
    try:
        return spec_type.model_validate(fields)
    except ValidationError as error:
        raise InputError(format_validation_errors(error.errors())) from None


def expand_name(value: Any) -> Any:
    """Expand a method's short form: `pgd:steps=2` → `{"name": "pgd", "steps": "2"}`.

    Several values, as in `epsilon=0.01,0.02`, make a list. Anything but a string is returned unchanged.
    """
    if not isinstance(value, str):
        return value
    name, _, assignments = value.partition(":")
    fields: dict[str, Any] = {"name": name}
    for assignment in re.split(r",\s*(?=\w+=)", assignments) if assignments else ():
        key, _, text = assignment.partition("=")
        values = [None if item == "null" else item for item in text.split(",")]
        fields[key] = values if len(values) > 1 else values[0]
    return fields


def ensure_list(value: Any) -> Any:
    """Wrap a single value in a list."""
    return value if isinstance(value, list | tuple) else [value]


NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"
Name = Annotated[str, Field(pattern=NAME)]
REFERENCE = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}(@[1-9][0-9]{0,8})?$"
Reference = Annotated[str, Field(pattern=REFERENCE)]
"""The name of a model, for its latest version, or `name@version`."""
# Data sets are named after users' files, so their names may also have any character beyond ASCII.
_DATASET_NAME = r"^([A-Za-z0-9]|[^\x00-\xa0])([A-Za-z0-9._-]|[^\x00-\xa0]){0,99}"
DatasetName = Annotated[str, Field(pattern=f"{_DATASET_NAME}$")]
DATASET_REFERENCE = f"{_DATASET_NAME}(@[1-9][0-9]{{0,8}})?$"
DatasetReference = Annotated[str, Field(pattern=DATASET_REFERENCE)]
Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=2000)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
