"""The manual's code runs, its links lead somewhere, and the API reference says what the docstrings say."""

import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pyconv
from pyconv.vision import models

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def name_of(page):
    return str(page.relative_to(ROOT))


def program(page):
    """The page's Python blocks as one program, each on its own lines, so that a traceback points into the page."""
    text, source = page.read_text(encoding="utf-8"), ""
    for block in FENCE.finditer(text):
        if block[1] == "python":
            source += "\n" * (text.count("\n", 0, block.start(2)) - source.count("\n")) + block[2]
    return source


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    for path, _, anchor in (target.partition("#") for target in targets if "://" not in target):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """A folder with the files that the pages ask their reader for. Nothing is downloaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYCONV_HOME", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"the page asked for {host}"))
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_: None)  # leaves a model untrained
    for name in ("cat.jpg", "painting.jpg"):
        Image.fromarray(np.random.default_rng(len(name)).integers(0, 256, (32, 48, 3), np.uint8)).save(name)


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=name_of)
def test_code_runs(page, users_folder):
    source = program(page)
    if "init_process_group" in source:  # MPI can't be shut down again, so it gets a process of its own
        subprocess.run([sys.executable, "-c", source], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
        return
    with pyconv.random.fork_rng():
        pyconv.manual_seed(0)
        exec(compile(source, page, "exec"), {"__name__": "__main__"})


def test_links_resolve():
    broken = [
        f"{name_of(page)}: {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_named_files_exist():
    pattern = r"(?<![\w/.])(?:\.ci|bench|csrc|cuda|docs|examples|pyconv|tests)/[\w./-]*[\w/]"
    named = {(name_of(page), path) for page in PAGES for path in re.findall(pattern, page.read_text(encoding="utf-8"))}
    assert len(named) > 20
    assert not [(page, path) for page, path in named if not (ROOT / path).exists()]


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(ROOT / "README.md")}
    assert not [name_of(page) for page in PAGES if page.name != "README.md" and page.resolve() not in listed]


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "docs" / "make_api.py"))["Reference"]()


def test_public_names_have_docstrings(reference):
    assert not reference.undocumented


def test_the_reference_is_current(reference):
    written = {page.name: page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md")}
    stale = [name for name in written | reference.pages if written.get(name) != reference.pages.get(name)]
    assert not stale, "run python docs/make_api.py"
