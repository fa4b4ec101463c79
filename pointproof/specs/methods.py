"""What attacks and defenses have in common: a name, parameters, and code that is loaded only to run."""

import pkgutil
from collections.abc import Callable, Iterable
from functools import reduce
from importlib.metadata import entry_points
from operator import or_
from typing import Annotated, Any, ClassVar

from pydantic import Field, WrapValidator

from pointproof.specs.base import Spec, expand_name


class Method(Spec):
    name: str

    implementation: ClassVar[str]
    """The function that runs it, as `module:name`. Naming it keeps torch out of the API process."""

    @property
    def is_built_in(self) -> bool:
        return self.implementation.startswith("pointproof.")

    def load(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(self.implementation)  # type: ignore[no-any-return]

    @property
    def helpers(self) -> tuple[tuple[str, str], ...]:
        """The auxiliary networks that it needs, as (model name, kind)."""
        return ()

    @property
    def variant(self) -> str:
        """Its name with the parameters that differ from the defaults: `aof(epsilon=0.05)`."""
        overrides = self.model_dump(exclude_defaults=True, exclude={"name", "adaptive"})
        parameters = ", ".join(f"{key}={value}" for key, value in overrides.items())
        return f"{self.name}({parameters})" if parameters else self.name


def build_registry[M: Method](built_in: Iterable[type[M]], group: str) -> dict[str, type[M]]:
    """Specs by name: the built-in ones, then those that installed packages offer as entry points."""
    specs = [*built_in, *(entry.load() for entry in entry_points(group=group))]
    return {spec.model_fields["name"].default: spec for spec in specs}


def build_discriminated_union(
    specs: Iterable[type[Method]], parse_callable: Callable[[Any], Method | None] = lambda value: None
) -> Any:
    """The type of a field that takes any of `specs`, by name alone or with parameters.

    `parse_callable` returns the spec of a user's function, and None for any other value.
    """
    union: Any = Annotated[reduce(or_, specs), Field(discriminator="name")]

    def parse(value: Any, parse_union: Callable[[Any], Any]) -> Any:
        return parse_callable(value) or parse_union(expand_name(value))

    return Annotated[union, WrapValidator(parse, json_schema_input_type=str | union)]
