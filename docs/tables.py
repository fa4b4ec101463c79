"""Fill in the docs' tables from the specs and the zoo: `python -m docs.tables`."""

import inspect
import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from pointproof.specs.attack_base import AttackSpec
from pointproof.specs.attacks import ATTACKS
from pointproof.specs.budget_kinds import BUDGET_KINDS
from pointproof.specs.cards import Card
from pointproof.specs.defenses import ALL_DEFENSES
from pointproof.specs.methods import Method
from pointproof.specs.recipes import Recipe
from pointproof.suites import list_suites
from pointproof.zoo import list_zoo_cards

PAGES = sorted(Path(__file__).parent.glob("*.md"))
_COMMON_ATTACK_FIELDS = "units", "adaptive", "draws", "temporal_weight"


def format_table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def format_fields(spec: type[BaseModel], excluded_names: Collection[str] = ()) -> str:
    rows = []
    for name, field in spec.model_fields.items():
        if name not in excluded_names:
            value = None if field.is_required() or isinstance(field.default, BaseModel) else field.default
            default = "" if value in (None, (), "") else f"`{json.dumps(to_jsonable_python(value))}`"
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            choices_text = f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
            rows.append([f"`{name}`", default, (field.description or "") + choices_text])
    return format_table(["Field", "Default", "Meaning"], rows)


def format_method(name: str, spec: type[Method]) -> str:
    budget = ""
    if issubclass(spec, AttackSpec) and "bound" not in spec.model_fields:
        budget = f" Budget: `{spec.model_validate({}).budget.kind}`."
    parameters = format_fields(spec, ("name", *_COMMON_ATTACK_FIELDS))
    return f"### `{name}`\n\n{inspect.getdoc(spec)}{budget}\n\n{parameters}"


def format_methods(specs: Mapping[str, type[Method]]) -> str:
    return "\n\n".join(format_method(name, spec) for name, spec in specs.items())


def format_budget_kinds() -> str:
    rows = (
        [
            f"`{kind}`",
            info.description.format("ε"),
            info.measure,
            ", ".join(f"`{contained_kind}`" for contained_kind in info.contains),
        ]
        for kind, info in BUDGET_KINDS.items()
    )
    return format_table(["Kind", "Constraint", "ε is a", "Contains, at equal ε"], rows)


@cache
def build_tables() -> dict[str, str]:
    return {
        "attacks": format_methods(ATTACKS),
        "defenses": format_methods(ALL_DEFENSES),
        "budgets": format_budget_kinds(),
        "common": format_fields(AttackSpec, ("name", "epsilon")),
        "card": format_fields(Card, ("name", "description", "recipe", "measured")),
        "recipe": format_fields(Recipe, ("card", "augmentation")),
        "suites": format_table(
            ["Suite", "For", "Attacks", "Gate"],
            (
                [
                    f"`{name}`",
                    suite.description,
                    ", ".join(f"`{attack.variant}`" for attack in suite.attacks),
                    str(suite.gate),
                ]
                for name, suite in list_suites().items()
            ),
        ),
        "zoo": format_table(
            ["Model", "What it is", "Measured"],
            (
                [f"`{name}`", card.description, card.measured.removeprefix("With the stored weights, ")]
                for name, card in list_zoo_cards().items()
            ),
        ),
    }


def fill_tables(page: Path) -> str:
    tables = build_tables()
    marker = re.compile(r"<!-- (?!end )(\w+) -->\n.*?<!-- end -->", re.DOTALL)
    return marker.sub(
        lambda match: f"<!-- {match[1]} -->\n{tables[match[1]]}\n<!-- end -->", page.read_text("utf-8")
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(fill_tables(page), "utf-8")
