"""The tutorial's code runs, and the manual's links and settings are current."""

import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

import dynaae_np as dynaae

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def read_prose(page):
    """Read a Markdown page without its fenced code blocks."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def read_anchors(page):
    """Read the anchors of a page's headings, as GitHub derives them."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    """List the relative links of a page whose file or anchor does not exist."""
    broken_links = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page)):
        relative_path, _, anchor = link.partition("#")
        destination = page.parent / relative_path if relative_path else page
        if not destination.exists() or (anchor and anchor not in read_anchors(destination)):
            broken_links.append(link)
    return broken_links


def test_method_tutorial_improves_on_the_unadapted_policy():
    text = (ROOT / "docs/method.md").read_text("utf-8")
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", text, flags=re.DOTALL):
        exec(block, namespace)
    assert namespace["source_reward"] > 0.78
    assert namespace["unadapted_reward"] < 0.45
    assert namespace["adapted_reward"] > 0.65
    assert namespace["dimmed"].transitions.observations.dtype == np.float32
    assert namespace["walk_accuracy"] > 0.9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve(page):
    assert find_broken_links(page) == []


def test_find_broken_links_detects_missing_files_and_anchors(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## 3. The `check`\n```\n# comment\n```\n"
        "[a](#3-the-check) [b](page.md#3-the-check) [c](#comment) [d](missing.md)"
    )
    assert find_broken_links(page) == ["#comment", "missing.md"]


def test_reference_lists_every_setting_with_its_preset_values():
    text = (ROOT / "docs/reference.md").read_text("utf-8")
    poster_config = dynaae.Config.preset("poster")
    for setting in fields(dynaae.Config):
        poster_value = getattr(poster_config, setting.name)
        assert f"| `{setting.name}` | {setting.default} | {poster_value} |" in text
