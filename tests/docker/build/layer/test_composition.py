"""The layers are checked against one another and the base, before any is laid over it."""

import pytest

from support import engines, projects
from support.index import sdist, wheel

# nvidia/cuda's links, and a loop.
BASE = f"""
FROM {engines.SHELL_BASE}
RUN cd /usr/local && mkdir -p cuda-13.0/targets/sbsa/include /etc/alternatives share/info \
 && ln -s /usr/local/cuda-13.0 /etc/alternatives/cuda && ln -s /etc/alternatives/cuda cuda \
 && ln -s targets/sbsa/include cuda-13.0/include && echo theirs >cuda/include/cuda.h \
 && chmod 2775 cuda/include/ && echo theirs | tee bin/tool >share/info/dir \
 && ln -s loop/x /opt/loop && ln -s cuda-13.0 current
"""
PUT = 'put() { mkdir -p "$OUT${1%/*}" && echo "${2:-ours}" >"$OUT$1"; }'
LINK = 'link() { mkdir -p "$OUT${1%/*}" && ln -s "$2" "$OUT$1"; }'


@pytest.fixture
def sources(ws, repo):
    """Writes a release with a source for each list of commands. A dict adds to its `build`."""
    pin = repo("tool", {"README": "text", "table.json": "{}"}).pin()

    def build(*lines):
        run = [PUT, LINK, *(line for line in lines if isinstance(line, str))]
        keys = next((line for line in lines if isinstance(line, dict)), {})
        return pin | {"build": {"with": "commands", "run": run} | keys}

    def release(builds, **keys):
        named = {name: build(*lines) for name, lines in builds.items()}
        ws.release(sources=named, **{"gates": projects.NO_GATES} | keys)

    return release


@pytest.fixture(params=[0, 1], ids=["classic", "containerd"])
def store(request, ws, docker, nodes, monkeypatch):
    engine = nodes[request.param]
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    return engine


@pytest.fixture
def linked_base(ws, docker, store):
    docker.give(docker.derive(f"{ws.name}:base", BASE), store)
    ws.defaults["base"] = f"{ws.name}:base"


def errors(ws):
    said = ws.build(code=4).json["error"]
    assert said.startswith("composition failed")
    return said


def test_files_join_the_folders_behind_links_and_nothing_is_lost(ws, store, linked_base, sources):
    shared = ["put /usr/local/share/same same", "put /app/__pycache__/a.pyc $PWD"]
    first = ["put /usr/local/cuda/include/p.h", "put /usr/local/share/info/dir", "put /app/a"]
    first += ["put /opt/v1/a", "link /opt/now v1", "link /app/models /mnt/models"]
    first += ["link /app/log /dev/stdout", "link /bin/alias /usr/local/cuda/include/p.h"]
    second = ["put /opt/now/b", "put /usr/local/bin/tool", "put /app/a second"]
    second += ["echo '#!/bin/sh' >$OUT/usr/local/bin/run && chmod +x $OUT/usr/local/bin/run"]
    second += ['echo "# Made from $PWD/README" >>$OUT/usr/local/bin/run']
    second += ["put /app/build/cmake_install.cmake $PWD/README"]
    keys = {"needs": ["first"], "replaces": ["/usr/local/bin/tool", "/app"]}
    builds = {"first": first + shared, "second": [*second, *shared, keys]}
    sources(builds, user="1000", workdir="/app")
    ws.build()
    said = store.shell(
        ws.tag,
        "cd /usr/local/cuda; cat include/* /bin/alias /opt/v1/* /app/a /usr/local/bin/tool;"
        " readlink include /opt/now; stat --format='%a %u' include/ /app",
    )
    files = ["theirs", "ours", "ours", "ours", "ours", "second", "ours"]
    assert said.splitlines() == [*files, "targets/sbsa/include", "v1", "2775 0", "755 1000"]


def test_all_that_would_be_lost_or_broken_is_refused_at_once(ws, store, linked_base, sources):
    lower = ["put /opt/both lower", "link /opt/now /opt", "put /srv/private/key"]
    lower += ["chmod 700 $OUT/srv/private", "put /usr/local/cuda/include/cuda.h"]
    upper = ["put /opt/both upper", "put /opt/now/b", "put /opt/loop/c", "put /srv/private/b"]
    upper += ["link /home /srv", "link /usr/local/current /opt", "put /etc/.wh.passwd"]
    upper += ["put /etc/group/a", {"replaces": ["/opt/misspelt"]}]
    prefix = ["put /opt/p/lib.so.1", "link /opt/p/lib.so $OUT/opt/p/lib.so.1"]
    prefix += ["put /opt/p/p.pc prefix=$OUT/opt/p"]
    tree = ["link /opt/t/readme $PWD/README", "put /opt/t/t.py \"open('$PWD/table.json')\""]
    tree += ["cp /bin/sh /opt/sh && put /opt/t/bin/t '#!/opt/sh' && chmod +x $OUT/opt/t/bin/t"]
    settings = ["put /etc/s.conf data=$PWD", "put /opt/s/sConfig.cmake -I$PWD"]
    settings += ['put /opt/s/start "cd $PWD" && chmod +x $OUT/opt/s/start']
    nothing = ["mkdir -p $OUT/usr/local && cp README /usr/local"]
    builds = {"upper": upper, "lower": lower, "prefix": prefix, "tree": tree}
    sources(builds | {"settings": settings, "nothing": nothing})
    said = errors(ws)
    for fault in (
        "upper overwrites files of the source lower: /opt/both\n",
        "lower overwrites files of the base: /usr/local/cuda-13.0/targets/sbsa/include/cuda.h",
        "upper overwrites files of the base: /usr/local/current",
        "upper puts a folder in the place of a link of the source lower: /opt/now",
        "upper puts a folder in the place of a link of the base: /opt/loop",
        "upper puts a folder in the place of a file of the base: /etc/group",
        "upper puts a file or link in the place of a folder of the base: /home",
        "upper changes the mode or owner of a folder of the source lower: /srv/private",
        "upper installs a name that Docker takes for a deletion: /etc/.wh.passwd",
        "upper does not install what its 'build.replaces' names: /opt/misspelt",
        "/opt/p/lib.so (needs /out/opt/p/lib.so.1), /opt/p/p.pc (needs /out/opt/p)",
        "/opt/t/bin/t (needs /opt/sh), /opt/t/readme (needs /src/tree/README), /opt/t/t.py",
        "/etc/s.conf (needs /src/settings), /opt/s/sConfig.cmake (needs /src/settings), /opt/s/st",
        "nothing installs nothing",
    ):
        assert fault in said
    assert store.tags(ws.name) == {"base"}


def test_an_artifact_is_checked_too_and_a_doubt_is_accepted_alone(ws, docker, sources):
    builds = {"one": ["link /opt/a $PWD/README", "link /opt/b $PWD/README"], "two": ["true"]}
    ws.defaults["base"] = engines.SHELL_BASE
    sources(builds)
    assert "add '/opt/a' to the list 'accept.build-path'" in errors(ws)
    sources(builds, accept={"build-path": ["/opt/a"], "no-files": ["two"]})
    refused = ws.build(code=4)
    assert "nothing to compile" in refused.err
    assert "/opt/b" in refused.json["error"] and "/opt/a" not in refused.json["error"]
    sources(builds, accept={"build-path": ["/opt"], "no-files": ["two"]})
    ws.build()


def test_what_the_commands_install_outside_their_output_is_refused(ws, docker, sources):
    lost = ["cp -p README /usr/local/bin/lost", "ln -s kept /usr/local/bin/alias"]
    lost += ["echo /opt/lib >>/etc/ld.so.conf", "put /app/kept", "install -D README /app/lost"]
    harmless = ["put /usr/local/bin/kept", "put /opt/twice && cp $OUT/opt/twice /opt"]
    harmless += ["ln -s /bin/sh /usr/lib/stub", "ldconfig", "install -D README /build/a"]
    harmless += ["put /root/a && install -D README ~/.cache/a", "put /tmp/a && touch /tmp/b"]
    builds = {"one": lost + harmless}
    ws.defaults["base"] = engines.SHELL_BASE
    sources(builds, accept={"not-installed": ["one:/app/lost"]})
    paths = "/etc/ld.so.conf, /usr/local/bin/alias, /usr/local/bin/lost"
    assert f"one writes files outside $OUT, which the image does not get: {paths}\n" in errors(ws)
    sources(builds, accept={"not-installed": ["one:/etc/ld.so.conf", "one:/usr/local/"]})
    assert "add 'one:/app/lost' to the list 'accept.not-installed'" in errors(ws)


def test_a_wheel_that_leaves_out_its_whole_package_is_refused(ws, docker, app):
    setup = "import setuptools; setuptools.setup(packages=[])"
    app(projects.PURE | {"setup.py": setup, "MANIFEST.in": ""}).release()
    assert "app installs nothing: its wheel holds only metadata" in errors(ws)


def test_a_layer_of_a_template_may_not_be_linked(ws):
    ws.write("images/own/image.yaml", {})
    ws.write("p.h", "")
    ws.release(extends="images/own")
    for flag, code in (("--link", 2), ("--link=false", 0), ("", 0)):
        block = f"{{% block layers %}}COPY {flag} p.h /usr/local/cuda/include/\n{{% endblock %}}"
        ws.write("images/own/Dockerfile.j2", '{% extends "images/Dockerfile.j2" %}' + block)
        assert ("may replace links" in ws.run("check", "r1", code=code).out) == bool(code)


def test_an_lfs_pointer_is_refused_only_if_it_reaches_the_image(ws, docker, app):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4' * 64}\nsize 12345\n"
    names = ("app/tuned.py", "app/replaced.py", "app/left-out.bin", "tests/data.bin")
    source = app(projects.PURE | dict.fromkeys(names, pointer) | {"app/x.py": f"x = 1\n{pointer}"})
    ws.write("versions/real.py", "")
    keys = {"files": {f"{projects.SITE}/app/replaced.py": "real.py"}, "gates": projects.NO_GATES}
    source.release(**keys)
    assert f"LFS pointers in the place of their files: {projects.SITE}/app/tuned.py\n" in errors(ws)
    source.release(**keys, accept={"lfs-pointer": [f"{projects.SITE}/app/tuned.py"]})
    ws.build()


def test_a_link_that_only_the_toolchain_has_is_not_followed(ws, docker, archive, sources):
    archive.add("tools", "1", "opt/tools-1/version", postinst="ln -s tools-1 /opt/tools")
    apt = {"snapshot": archive.url, "key": "archive.asc", "build": ["tools"]}
    sources({"one": ["test -L /opt/tools", "put /opt/tools/a"]}, as_of="2026-09-07", apt=apt)
    ws.build()
    assert docker.shell(ws.tag, "cat /opt/tools/a; ls /opt").split() == ["ours", "nvidia", "tools"]


def test_a_built_wheel_overwrites_another_only_if_it_is_preferred(ws, docker, index, store):
    docker.give(engines.PYTHON_BASE, store)
    ws.defaults["base"] = engines.PYTHON_BASE
    modules = ["both", "build_backend"]  # FlashInfer and others ship the second by accident.
    index.add(wheel("ready", "1.0", {f"{name}.py": "x = 'ready'" for name in modules}))
    setup = (
        f"import setuptools; setuptools.setup(name='built', version='1.0', py_modules={modules})"
    )
    files = {f"{name}.py": "x = 'built'" for name in modules}
    index.add(sdist("built", "1.0", {"setup.py": setup} | files))
    python = projects.PYTHON | {"packages": ["ready", "built"]}
    ws.release(python=python | {"prefer": ["ready", "built"]})
    assert f"built overwrites files of the Python packages: {projects.SITE}/both.py\n" in errors(ws)
    ws.release(python=python | {"prefer": ["built"]})
    ws.build()
    assert store.shell(ws.tag, "python -c 'import both; print(both.x)'") == "built"


def test_a_scripts_loader_cache_hides_no_library_and_loses_none(ws, docker, store, sources):
    base = f"""
    FROM {engines.PYTHON_BASE}
    RUN install -D /dev/null /usr/lib/python3.11/server/__init__.py && mkdir /opt/own \
     && mv /usr/lib/*/libacl.so.1* /opt/own && ldconfig /opt/own && cp /usr/lib/*/libffi.so.8 /opt
    """
    docker.give(docker.derive(f"{ws.name}:base", base), store)
    ws.write("versions/cache.sh", "ldconfig /opt/own /opt\n")
    overlay = {"packages": {"server": {"patches": ["cache.sh"]}}}
    build = ["install -D /opt/libffi.so.8 $OUT/usr/local/lib/libffi.so.8"]
    sources({"one": build}, base=f"{ws.name}:base", overlay=overlay, gates={})
    ws.build()
    cached = store.shell(ws.tag, "ldconfig -p").split()
    assert {"/usr/local/lib/libffi.so.8", "/opt/libffi.so.8", "/opt/own/libacl.so.1"} <= {*cached}
