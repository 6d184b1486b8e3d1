"""An overlay's image is what the base would be after its patches had run in it."""

import json

import pytest

from support.index import wheel
from support.projects import BASE_SITE as SITE

PACKAGE = f"{SITE}/server"
FILES = ("__init__", "secret", "tool", "sub/a", "sub/b", "old/a", "new/a", "deep/er/a")
UNUSUAL = f"""
cd {PACKAGE}; chown -R 7:8 deep secret.py
chmod 600 secret.py; chmod 2750 deep/er; chmod 750 tool.py
mkdir -p /root/.cache/stale /srv/was-folder /srv/repo/.git; cd /srv; ln -s was-folder was-link
touch /root/.cache/stale/kernel /tmp/old was-folder/x was-file repo/.git/HEAD
echo 1 >key; echo 1 >public; chmod 600 key
"""
FIRST = """
id app && exit
useradd --create-home app
rm -rf ~/.cache/stale /tmp/*
mkdir -p ~/.cache/models /data /run/sshd; echo weights >~/.cache/models/w; chmod 1777 /data
rm -r sub old; ln -s new old; chown app .; chmod 640 __init__.py
cd /srv; sed -i s/1/2/ key; chown app public; rm -r was-* repo/.git
mkdir was-link was-file; touch was-link/x; ln -s key was-folder; chown -h app was-folder
install -m 4755 /dev/null setuid
"""
SECOND = """
[ -d sub ] && exit
stat -c '%n %a %U' . secret.py /data /etc/shadow /srv/key /srv/public >/srv/seen
mkdir sub; echo 'v = 1' >sub/a.py; rmdir /run/sshd; chmod 644 /srv/key
"""
LIST = (
    f"find {PACKAGE} /srv /home /data /root /run /tmp /etc/shadow /etc/passwd /etc/group"
    " -name __pycache__ -prune -o -name adduser -o -printf '%p %y %m %U:%G %l\\n' | sort;"
    f" cat /srv/seen /srv/key /root/.cache/models/w {PACKAGE}/*.py; grep app /etc/passwd"
)


@pytest.fixture
def patched(ws, docker, base):
    base(wheel("server", "1.0", {f"server/{name}.py": "v = 1\n" for name in FILES}))
    steps = f"FROM {ws.name}:base\nRUN {'; '.join(UNUSUAL.strip().splitlines())}"
    ws.defaults["base"] = docker.derive(f"{ws.name}:unusual", steps)

    def write(*patches, accept=None, **scripts):
        for name, text in scripts.items():
            ws.write(f"versions/{name}.sh", text)
        listed = [*patches, *(f"{name}.sh" for name in scripts)]
        ws.release(overlay={"packages": {"server": {"patches": listed}}}, accept=accept or {})

    return write


def test_the_user_and_the_files_see_what_a_script_made(ws, docker, patched):
    ws.write("versions/a", "ours")
    files = dict.fromkeys(("/home/app/a", f"{PACKAGE}/old/b", "/srv/was-link/c"), "a")
    ws.defaults |= {"user": "app", "workdir": "/home/app/work", "files": files}
    patched(first=FIRST, accept={"import": ["server"]})  # The script closes it to this user.
    ws.build()
    said = docker.shell(ws.tag, f"whoami; stat -c %U . ..; cat ../a {PACKAGE}/new/b /srv/*/c")
    assert said.split() == ["app", "app", "app", "ours" * 3]


def test_the_image_has_the_folders_modes_and_owners_that_the_patches_leave(ws, docker, patched):
    edited = ("secret.py", "tool.py", "deep/er/a.py")
    patched(ws.edits("edit", *((name, "1", "2") for name in edited)), first=FIRST, second=SECOND)
    ws.build()
    by_hand = f"cd {PACKAGE}; sed -i s/1/2/ {' '.join(edited)}; ({FIRST}); ({SECOND})"
    expected = docker.shell(ws.defaults["base"], f"({by_hand}) >/dev/null 2>&1; {LIST}")
    assert "/etc/shadow f 640 0:42" in expected and "secret.py 600" in expected
    assert docker.shell(ws.tag, LIST).splitlines() == expected.splitlines()
    assert docker.shell(ws.tag, f"stat -c '%a %u' {PACKAGE}/__pycache__/secret*") == "600 7"

    undone = f"FROM {ws.tag}\nRUN chmod 755 /data && mkdir /root/.cache/stale"
    said = ws.run("verify", docker.derive(f"{ws.name}:undone", undone), code=1).out
    assert "a script left 1777 0:0 at /data, and the image has 0755 0:0" in said
    assert "a script left nothing at /root/.cache/stale" in said

    # The earlier releases locked only files.
    lock = ws.lock()
    for key in ("modes", "folders", "deleted_folders"):
        del lock["overlay"]["other-files"][key]
    ws.write("versions/r1.lock.json", json.dumps(lock))
    refused = ws.run("check", "r1", "--locked", code=1)
    assert "folders and modes from scripts" in refused.out + refused.err
    assert "imgbuild lock r1" in refused.out + refused.err


def test_the_lock_holds_no_by_product_and_no_mode_that_follows_from_the_base(ws, patched):
    script = """
        sed -i s/1/2/ secret.py /srv/key; chmod +x __init__.py
        mkdir -p /opt/new/deep ~/.cache/jit ~/.triton; echo 1 >/opt/new/deep/file
        date +%N | tee -a ~/.cache/jit/jit.log /var/log/dpkg.log /srv/repo/.git/index >"$(mktemp)"
        python3 -I -c 'import server.tool'
        """
    patched(usual=script)
    ws.run("lock", "r1")
    overlay = ws.lock()["overlay"]
    assert overlay["server"]["changed"].keys() == {"secret.py", "__init__.py"}
    assert overlay["other-files"]["changed"].keys() == {"srv/key", "opt/new/deep/file"}
    assert overlay["other-files"].keys() == {"changed", "folder", "result", "tree"}


def test_a_change_that_cannot_be_kept_or_may_be_an_imports_is_a_doubt(ws, patched):
    scripts = {
        "lost": "[ -p /srv/pipe ] && exit\nmkfifo /srv/pipe; touch made\n"
        "echo x | tee /srv/repo/.git/HEAD >>/etc/hosts",
        "misses": "sed -i s/absent/x/ tool.py; mkdir -p ~/.cache/hub; echo 1 >~/.cache/hub/version",
    }
    patched(**scripts)
    cases = ["/etc/hosts", "/root/.cache/hub", "/srv/pipe", "/srv/repo/.git"]
    said = ws.run("lock", "r1", code=1)
    for case in cases:
        assert f"add '{case}' to the list 'accept.script-change'" in said.out + said.err
    patched(accept={"script-change": cases}, **scripts)
    ws.run("lock", "r1")
    assert ws.lock()["overlay"]["other-files"]["changed"].keys() == {"root/.cache/hub/version"}
