import re
import subprocess
import sys

from imgbuild.cli.main import COMMANDS
from support.workspace import PROJECT

PAGES = [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]


def test_the_generated_pages_are_up_to_date(tmp_path):
    subprocess.run([sys.executable, PROJECT / "scripts/reference.py", tmp_path], check=True)
    pages = sorted(tmp_path.iterdir())
    assert [page.name for page in pages] == ["commands.md", "release-file.md"]
    for page in pages:
        committed = (PROJECT / "docs" / page.name).read_text()
        assert committed == page.read_text(), "run scripts/reference.py docs"


def test_links_lead_somewhere_and_commands_exist():
    for page in PAGES:
        text = page.read_text()
        links = re.findall(r"\]\((?!http)([^)#]+)", text)
        assert [link for link in links if not (page.parent / link).exists()] == []
        assert set(re.findall(r"(?:`|\$ )imgbuild ([a-z]+)", text)) <= set(COMMANDS)


def test_every_probe_is_in_the_gates_page():
    page = (PROJECT / "docs/gates.md").read_text()
    probes = [path.stem for path in PROJECT.glob("gates/*.py")]
    assert [probe for probe in probes if f"| `{probe}`" not in page] == []


def test_a_mistyped_command_is_met_with_the_nearest(ws):
    assert "Did you mean 'build'?" in ws.run("biuld", "r1", code=2).err
