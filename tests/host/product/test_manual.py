import re
import subprocess
import sys

from imgbuild.cli.main import COMMANDS
from support.workspace import PROJECT

PAGES = [PROJECT / "README.md", PROJECT / "CONTRIBUTING.md", *PROJECT.glob("docs/*.md")]


def test_the_generated_pages_are_up_to_date(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/reference.py", tmp_path], check=True)
    pages = sorted(tmp_path.iterdir())
    assert [page.name for page in pages] == ["commands.md", "doubts.md", "release-file.md"]
    for page in pages:
        committed = (PROJECT / "docs" / page.name).read_text()
        assert committed == page.read_text(), "run scripts/reference.py docs"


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


def test_commands_exist():
    for page in PAGES:
        assert set(re.findall(r"(?:`|\$ )imgbuild ([a-z]+)", page.read_text())) <= set(COMMANDS)


def test_troubleshooting_quotes_real_messages():
    files = [path for top in ("src", "gates", "build") for path in (PROJECT / top).rglob("*.py")]
    code = "".join(path.read_text() for path in files)
    table = (PROJECT / "docs/troubleshooting.md").read_text().partition("## By message")[2]
    quoted = re.findall(r"^\| `([^`]+)`", table, re.MULTILINE)
    assert quoted and [message for message in quoted if message not in code] == []


def test_every_probe_is_in_the_gates_page():
    page = (PROJECT / "docs/gates.md").read_text()
    probes = [path.stem for path in PROJECT.glob("gates/*.py")]
    assert [probe for probe in probes if f"| `{probe}`" not in page] == []


def test_a_mistyped_command_is_met_with_the_nearest(ws):
    assert "Did you mean 'build'?" in ws.run("biuld", "r1", code=2).err
