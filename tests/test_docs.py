"""The manual's examples run, and its links resolve."""

import doctest
import importlib
import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ergmjax.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("error::ergmjax.UnresolvedWarning")
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(find_code_blocks(page, "python")), page.name, "exec"), {})


def test_commands_write_their_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [
        line
        for page in PAGES
        for block in find_code_blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("ergmjax ")]
    assert commands
    for command in commands:
        assert CliRunner().invoke(app, command).exit_code == 0
        assert all(Path(word).exists() for word in command if word.endswith((".nc", ".png")))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in find_anchors(target)


@pytest.mark.parametrize("name", ["terms", "api"])
def test_generated_references_are_up_to_date(name):
    assert (ROOT / f"docs/{name}.md").read_text("utf-8") == runpy.run_path(ROOT / f"docs/make_{name}.py")[
        "render_page"
    ]()


def test_doctests_pass():
    sources = [path for path in (ROOT / "ergmjax").rglob("*.py") if ">>>" in path.read_text("utf-8")]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in sources]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
