"""A researcher's own functions as attacks and defenses. Only the library takes them: JSON holds no code."""

from collections.abc import Callable, Container, Iterable
from typing import Annotated, Any, Self

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from pointproof.specs.attack_base import AttackSpec, BudgetKind, BudgetSpec
from pointproof.specs.defense_base import DefenseSpec
from pointproof.specs.methods import Method

# Parentheses and plus signs delimit parameters and chains in a method's label.
_MethodName = Annotated[str, Field(pattern=r"^[^\x00-\x1f()+]+$", max_length=100)]


class CallableMethod(Method):
    name: _MethodName
    function: SkipJsonSchema[Callable[..., Any]] = Field(exclude=True)

    @property
    def is_built_in(self) -> bool:
        return False

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __hash__(self) -> int:
        return hash((self.name, id(self.function)))  # a callable object need not be hashable

    @classmethod
    def parse(cls, value: Any, reserved_names: Container[str]) -> Self | None:
        """Return the spec of a callable, or of a dict with a callable `function`; None for anything else."""
        if isinstance(value, cls):
            method = value
        elif isinstance(value, dict) and callable(value.get("function")):
            method = cls.model_validate({"name": get_callable_name(value["function"])} | value)
        elif callable(value):
            method = cls.from_callable(value)
        else:
            return None
        if method.name in reserved_names or method.name == "external":
            raise ValueError(f"{method.name!r} is the name of a built-in method: give yours another `name`")
        return method

    @classmethod
    def from_callable(cls, function: Callable[..., Any]) -> Self:
        return cls(name=get_callable_name(function), function=function)


class CallableAttack(CallableMethod, AttackSpec):
    bound: BudgetKind

    implementation = "pointproof.attacks.callables:run_callable_attack"
    __hash__ = CallableMethod.__hash__

    @property
    def budget(self) -> BudgetSpec:
        return BudgetSpec(kind=self.bound, size=self.epsilon, units=self.units)

    @classmethod
    def from_callable(cls, function: Callable[..., Any]) -> Self:
        raise ValueError(
            f"attack {get_callable_name(function)!r} has no budget: "
            'decorate it, as in @pointproof.as_attack("linf:0.05")'
        )


class CallableDefense(CallableMethod, DefenseSpec):
    """It is treated as random, which is safe for any function: it is scored on seeds that no attack saw."""

    implementation = "pointproof.defenses.callables:apply_callable_defense"
    random = True
    __hash__ = CallableMethod.__hash__


class DeterministicCallableDefense(CallableDefense):
    random = False
    __hash__ = CallableMethod.__hash__


def get_callable_name(function: Callable[..., Any]) -> str:
    function = getattr(function, "func", function)  # a `functools.partial`
    return str(getattr(function, "__name__", type(function).__name__))


def check_unique_names(methods: Iterable[Method]) -> None:
    """Raise ValueError if two different functions would have one label in the result."""
    functions: dict[tuple[bool, str], Callable[..., Any]] = {}
    for method in methods:
        if isinstance(method, CallableMethod):
            key = isinstance(method, AttackSpec), method.variant
            if functions.setdefault(key, method.function) != method.function:
                raise ValueError(f"two functions are named {method.name!r}: give each its own `name`")
