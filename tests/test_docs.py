import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_references_are_those_of_the_code():
    for path, text in runpy.run_path(ROOT / "scripts/make_reference.py")["pages"]().items():
        assert path.read_text() == text, "run scripts/make_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()


def test_the_commands_of_the_readme_work(tmp_path):
    commands = re.findall(r"^scripts/run (greenroom [^#\n]*)", PAGES[0].read_text(), re.M)
    assert len(commands) >= 3
    outputs = ""
    for command in commands:
        result = subprocess.run(
            [sys.executable, "-m", *shlex.split(command)], cwd=tmp_path, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        outputs += result.stdout
    assert "Reached the target return" in outputs
    assert float(re.search(r"Mean return ([\d.]+) ±", outputs)[1]) >= 475
    assert (tmp_path / "plot.png").exists()


def test_the_tutorial_leads_to_an_exported_policy(tmp_path):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    (tmp_path / "shop.py").write_text(blocks[0][1])
    printed = []
    for language, text in blocks[1:]:
        commands = [["-m", *shlex.split(line)] for line in re.findall(r"^\$ (.*)", text, re.M)]
        for command in commands if language == "console" else [["-c", text]]:
            printed.append(subprocess.check_output([sys.executable, *command], cwd=tmp_path, text=True))
    _, evaluated, _, loaded, _, exported = printed
    assert float(re.search(r"Mean return ([\d.]+) ±", evaluated)[1]) > 200
    assert int(loaded) == int(exported) in (7, 8, 9)
