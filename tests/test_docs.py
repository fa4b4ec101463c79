"""The docs' generated tables are current, their links resolve, and their examples run."""

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
import trimesh
from markdown_it import MarkdownIt

from docs.tables import PAGES, fill_tables
from pointproof.specs.attacks import ATTACKS
from pointproof.specs.cards import Card
from pointproof.specs.jobs import Suite
from pointproof.zoo import get_zoo_directory
from tests.service.deployment import Deployment
from tests.service.servers import find_executable
from tests.shared import SHARED, needs_shared

ROOT = Path(__file__).parents[1]
PAGES_BY_NAME = {page.name: page for page in (ROOT / "README.md", *PAGES)}
EXAMPLE_LANGUAGES = {"sh", "python"}
DATA_LANGUAGES = {"", "json", "text", "toml", "yaml"}
# Every other example is run. These are identified by their page and a prefix of their code.
EXAMPLES_NOT_RUN = {
    "README.md": ("make ", "uv tool install "),  # they install the project
    "deployment.md": ("",),  # they need the operator's servers; tests/service runs the same commands
    "networks.md": ("",),  # they need the networks' own repositories
    "performance.md": ("",),  # benchmarks
    "results.md": ("",),  # benchmarks on full data sets
}


def list_code_blocks(page_name, languages=None):
    """Return the (language, code) of each fenced block on the page."""
    tokens = MarkdownIt().parse(PAGES_BY_NAME[page_name].read_text("utf-8"))
    blocks = [(token.info, token.content) for token in tokens if token.type == "fence"]
    return [block for block in blocks if languages is None or block[0] in languages]


def list_examples(page_name):
    excluded_prefixes = EXAMPLES_NOT_RUN.get(page_name, ())
    blocks = list_code_blocks(page_name, EXAMPLE_LANGUAGES)
    return [(language, code) for language, code in blocks if not code.startswith(excluded_prefixes)]


@pytest.mark.parametrize("page_name", PAGES_BY_NAME)
def test_page_is_current_and_its_links_resolve(page_name):
    page = PAGES_BY_NAME[page_name]
    assert fill_tables(page) == page.read_text("utf-8"), "run `python -m docs.tables`"
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


@pytest.mark.parametrize("page_name", PAGES_BY_NAME)
def test_code_blocks_are_examples_or_data(page_name):
    assert {language for language, _ in list_code_blocks(page_name)} <= EXAMPLE_LANGUAGES | DATA_LANGUAGES


def test_readme_lists_every_page():
    table_rows = re.findall(r"^\|.*", PAGES_BY_NAME["README.md"].read_text("utf-8"), re.MULTILINE)
    assert [page.name for page in PAGES if f"(docs/{page.name})" not in "".join(table_rows)] == []


def test_methods_page_names_every_attack():
    text = PAGES_BY_NAME["methods.md"].read_text("utf-8")
    assert [name for name in ATTACKS if f"`{name}`" not in text] == []


def test_documented_and_shipped_specs_are_valid():
    [(_, suite)], [(_, card)] = (list_code_blocks(name, ["toml"]) for name in ("audits.md", "own-model.md"))
    assert Suite.model_validate(tomllib.loads(suite)).survivors_only
    assert Card.model_validate(tomllib.loads(card) | {"architecture": "onnx"}).channels == ("intensity",)


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, furniture, chair_file):
    """A directory with the files that the examples name."""
    directory = tmp_path_factory.mktemp("docs")
    ignored_files = shutil.ignore_patterns("*.off", "*[2-5].ply")
    shutil.make_archive(
        directory / "test_set", "zip", shutil.copytree(furniture, directory / "subset", ignore=ignored_files)
    )
    trimesh.load(shutil.copy(chair_file, directory), process=False).export(directory / "chair.off")
    card_path = (
        shutil.copytree(get_zoo_directory("pointnet-modelnet40-adv"), directory / "candidate") / "card.json"
    )
    # `auto` runs all of its stages on robust shapes, so small clouds save most of the walk-through's time.
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | {"points": 128, "point_range": None}))
    # An HTTP error then fails its example.
    (directory / ".curlrc").write_text("fail-with-body\n")
    return directory


@pytest.fixture(scope="module")
def service(example_directory):
    with closing(Deployment(example_directory)) as deployment:
        yield deployment


@pytest.fixture
def run_examples(service, example_directory, monkeypatch, tmp_path):
    """A function that runs a page's examples in order, against the service."""
    environment = service.environment | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "POINTPROOF_URL": service.url,
        "CURL_HOME": str(example_directory),
        "NO_PROXY": "*",
    }
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.chdir(example_directory)

    def run_shell_example(code):
        for name in re.findall(r"\b(curl|jq) ", code):
            find_executable(name)
        command = ["bash", "-e", "-o", "pipefail", "-c", code]
        process = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, code + process.stdout + process.stderr

    def run_python_example(code):
        # In this process, with a fresh namespace: importing torch takes longer than most examples.
        script_path = tmp_path / "example.py"
        script_path.write_text(code, "utf-8")
        runpy.run_path(str(script_path))

    def run_page(page_name):
        for language, code in list_examples(page_name):
            run_example = run_shell_example if language == "sh" else run_python_example
            run_example(code.replace("localhost:8000", f"127.0.0.1:{service.port}"))

    return run_page


@pytest.mark.parametrize(
    "page_name",
    [
        pytest.param(name, marks=[needs_shared] if name == "own-model.md" else [])
        for name in PAGES_BY_NAME
        if list_examples(name) and name != "ci.md"  # it has a test of its own
    ],
)
def test_examples_run(page_name, run_examples, example_directory):
    if page_name == "own-model.md":
        shutil.copy(SHARED / "data/checkpoints/pointnet_learning3d.t7", example_directory / "checkpoint.pth")
    run_examples(page_name)


def test_ci_walkthrough_writes_a_passing_junit_report(run_examples, example_directory):
    run_examples("ci.md")
    [test_case] = ElementTree.parse(example_directory / "gate.xml").iter("testcase")
    assert [element.tag for element in test_case] == ["system-out"]
    assert re.match(r"PASS: .*above the minimum.*than the baseline", test_case.findtext("system-out"))


def test_ci_configuration_has_the_walkthrough_commands():
    [(_, configuration)] = list_code_blocks("ci.md", ["yaml"])
    commands = re.findall(r"- (pointproof .*)", configuration)
    tested_lines = "".join(code for _, code in list_examples("ci.md")).splitlines()
    assert commands
    assert set(commands) <= set(tested_lines)
