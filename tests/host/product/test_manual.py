import re

import pytest

from imgbuild import __version__
from imgbuild.cli.main import COMMANDS
from imgbuild.recipe.groups import read_groups
from imgbuild.recipe.workspace import Workspace
from scripts.reference import filled
from support import manual
from support.manual import DOCS, examples
from support.workspace import PROJECT, usage_errors

READMES = [path for top in ("scripts", "examples") for path in PROJECT.glob(f"{top}/*/README.md")]
PAGES = [*PROJECT.glob("*.md"), *manual.PAGES, *READMES, PROJECT / "tests/README.md"]


def test_the_generated_tables_are_up_to_date():
    outdated = [page.name for page in PAGES if filled(page.read_text()) != page.read_text()]
    assert outdated == [], "run scripts/reference.py"
    assert "| `--fit` |" in (DOCS / "reference/commands.md").read_text()


def test_the_readme_lists_the_whole_manual():
    readme = (PROJECT / "README.md").read_text()
    listed = set(re.findall(r"^\| .*?\]\((docs/[^)#]*)\)", readme, re.MULTILINE))
    assert listed == {str(page.relative_to(PROJECT)) for page in manual.PAGES}
    assert len(listed) <= 20


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_a_page_starts_with_an_example(page):
    assert "```" in "\n".join(page.read_text().splitlines()[:10])


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.stem)
def test_no_example_escapes_the_tests(page):
    languages = [example.language for example in examples(page)]
    assert 2 * len(languages) == page.read_text().count("```")
    assert set(languages) <= {"yaml", "sh", "console", "python", "jinja", "text"}


def test_the_changelog_starts_with_this_version(ws):
    assert re.search(r"^## (.*)", (PROJECT / "CHANGELOG.md").read_text(), re.M)[1] == __version__
    assert ws.run("--version").out == f"imgbuild {__version__}\n"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_code_names_pages_that_exist():
    tops = ("src", "build", "gates", "scripts", "benchmarks")
    files = (path for top in tops for path in (PROJECT / top).rglob("*") if path.is_file())
    code = b"".join(path.read_bytes() for path in files if path.suffix != ".pyc")
    named = set(re.findall(rb"\bdocs/[\w/-]+\.md", code))
    assert named and [name for name in named if not (PROJECT / name.decode()).exists()] == []


def test_commands_exist():
    for page in PAGES:
        assert set(re.findall(r"`imgbuild ([a-z]+)", page.read_text())) <= set(COMMANDS)


def test_each_command_of_an_example_can_be_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("versions.env", "r27.tar"):
        (tmp_path / file).touch()
    shell = (one.text for page in PAGES for one in examples(page) if one.language == "sh")
    lines = re.findall(
        r"\bimgbuild (?:-C \w+ )?([a-z][^|&\n]*)", re.sub(r" # .*", "", "".join(shell))
    )
    assert len(lines) > 40 and usage_errors(lines) == {}


def test_the_example_of_groups_is_read(ws):
    [example] = (one for one in examples(DOCS / "guides/fleet.md") if one.file)
    ws.write(example.file, example.text)
    assert list(read_groups(Workspace(ws.root))) == ["prod", "dev"]


def test_troubleshooting_quotes_real_messages():
    files = [path for top in ("src", "gates", "build") for path in (PROJECT / top).rglob("*.py")]
    code = "".join(path.read_text() for path in files)
    page = (DOCS / "guides/troubleshooting.md").read_text()
    table = page.partition("## By message")[2].partition("##")[0]
    quoted = re.findall(r"^\| `([^`]+)`", table, re.MULTILINE)
    assert quoted and [message for message in quoted if message not in code] == []


def test_every_probe_is_in_the_gates_page():
    page = (PROJECT / "docs/reference/gates.md").read_text()
    probes = [path.stem for path in PROJECT.glob("gates/*.py")]
    assert [probe for probe in probes if f"| `{probe}`" not in page] == []


def test_a_mistyped_command_is_met_with_the_nearest(ws):
    assert "Did you mean 'build'?" in ws.run("biuld", "r1", code=2).err
