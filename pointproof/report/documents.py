"""The files that are made from an audit's result alone. The library, the API and the CLI share this table."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pointproof.specs.audits import AuditResult


@dataclass(frozen=True)
class Document:
    """`renderer` is `module:name`, so that Matplotlib is imported only to draw."""

    filename: str
    media_type: str
    description: str
    renderer: str

    def render(self, result: "AuditResult") -> bytes:
        content: str | bytes = pkgutil.resolve_name(f"pointproof.report.{self.renderer}")(result)
        return content.encode() if isinstance(content, str) else content


DOCUMENTS = {
    ".tex": Document("tables.tex", "text/x-tex", "The tables, for booktabs.", "tables:format_tex_tables"),
    ".md": Document("tables.md", "text/markdown", "The tables.", "tables:format_markdown_tables"),
    ".svg": Document("figures.svg", "image/svg+xml", "One sheet of figures.", "figures:render_svg_figures"),
    ".pdf": Document(
        "figures.pdf", "application/pdf", "A page for each figure.", "figures:render_pdf_figures"
    ),
    ".xml": Document("junit.xml", "application/xml", "The verdict as JUnit XML.", "junit:format_junit_xml"),
}
"""By the suffix of the file."""
