"""The options and the table of `pointproof audit` that concern corruptions."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from pointproof.cli.terminal import format_percent, print_table, stdout_console

if TYPE_CHECKING:
    from pointproof.specs.audits import AuditResult

Corruptions = Annotated[
    list[str] | None,
    Option(
        "--corruptions",
        help="`modelnet-c`, `modelnet40-c`, or a kind: `jitter`, `yaw:size=45`. Repeatable. "
        "With it, no suite runs by default.",
    ),
]
MaxMce = Annotated[float | None, Option(help="Pass only if the whole interval of mCE is below this.")]
MaxCorruptionError = Annotated[
    float | None, Option(help="Pass only if the whole interval of the mean corruption error is below this.")
]


def print_corruptions(result: AuditResult) -> None:
    from pointproof.report.corruptions import describe_scores

    for entry in result.corruptions:
        print_table(
            ["Corruption", "Accuracy at each strength", "Error", "CE"],
            [
                [
                    kind.name,
                    " ".join(f"{format_percent(level.accuracy.rate):>6}" for level in kind.levels),
                    format_percent(kind.error),
                    None if kind.ce is None else f"{kind.ce:.3f}",
                ]
                for kind in entry.kinds
            ],
            "Corruptions",
        )
        stdout_console.print(describe_scores(entry), soft_wrap=True)
    if result.corruptions:
        stdout_console.print(result.corruptions[0].note, style="dim", soft_wrap=True)
