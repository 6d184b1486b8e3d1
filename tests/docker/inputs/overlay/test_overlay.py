from support import projects, published
from support.index import wheel
from support.projects import BASE_SITE as SITE


def test_an_overlay_goes_through_the_same_steps_as_a_source_build(ws, docker, base, repo, index):
    files = {
        "server/__init__.py": "",
        "server/tiles.py": "block = 64\n",
        "server/model.py": "v = 1\n",
        "server/old.py": "x\n",
    }
    base(
        wheel("server", "1.0", files),
        wheel("kept", "1.0"),
        wheel("stale", "1.0", {"stale/gone.py": ""}),
    )
    index.wheel("extra", "1.0", requires=["kept"])
    index.wheel("kept", "2.0")
    index.wheel("stale", "2.0")
    upstream = repo(
        "upstream", {"python/server/model.py": "v = 2\n", "python/server/old.py": "x\n"}
    )
    ws.write("versions/delete.diff", upstream.diff({"python/server/old.py": None}))
    changes = {
        "files": [{"source": "upstream", "from": "python/server/model.py", "to": "model.py"}],
        "patches": [
            ws.edits("tiles", ("tiles.py", "64", "32")),
            {"file": "delete.diff", "strip": 3},
        ],
    }
    python = projects.PYTHON | {"packages": ["extra", "stale>=2"]}
    ws.release(
        sources={"upstream": upstream.pin()},
        overlay={"packages": {"server": changes}},
        python=python,
    )
    assert ws.build().gates["identity"]["state"] == "pass"

    code = (
        "import extra, kept, stale, server.tiles as t, server.model as m; "
        "print(t.block, m.v, kept.VERSION, stale.VERSION)"
    )
    assert docker.shell(ws.tag, f"python3 -c '{code}'") == "32 2 1.0 2.0"
    said = docker.shell(ws.tag, f"find {SITE} -name old.py -o -name gone.py -o -name stale-1*")
    assert said == ""
    assert [patch["state"] for patch in ws.lock()["overlay"]["server"]["patches"]] == [
        "applied",
        "applied",
    ]
    assert ws.checkout("server")["tiles.py"] == "block = 32\n"

    docker.derive(
        f"{ws.name}:reverted", f"FROM {ws.tag}\nRUN echo 'block = 64' >{SITE}/server/tiles.py"
    )
    said = ws.run("verify", f"{ws.name}:reverted", code=1).out
    assert "tiles.py is not as it was patched" in said


def test_a_source_is_built_into_the_bases_own_environment(ws, docker, base, app):
    base(wheel("app", "0.9", {"app/gone.py": ""}))
    app(projects.NATIVE).release(overlay={})
    ws.build()
    said = docker.shell(ws.tag, f"{projects.ANSWER}; ls {SITE}/app | grep -c gone || true")
    assert said == "42\n0"


def test_what_the_base_lacks_is_reported(ws, docker, base):
    base(wheel("server", "1.0"))
    patch = ws.edits("tiles", ("__init__.py", "VERSION = '2.0'", "x"))
    ws.release(overlay={"packages": {"absent": {}, "server": {"patches": [patch]}}})
    ran = ws.check(code=1)
    assert "has no package absent" in ran.about("absent")
    assert "VERSION = '1.0'" in ran.about("server patch tiles")


def test_a_bound_that_a_package_of_the_base_misses_is_refused(ws, docker, base, index):
    base(wheel("kept", "1.0"))
    index.wheel("extra", "1.0", requires=["kept[fast]>=2"])
    ws.release(overlay={}, python=projects.PYTHON | {"packages": ["extra"]})
    said = ws.check(code=1).about("python kept")
    assert "error: the base has version 1.0, which does not meet kept[fast]>=2" in said
    assert "no extra is installed" in said


def test_the_sglang_tile_patch_fits_sglangs_own_wheel(ws, docker, base):
    path = published.download("sglang-*.whl")
    base((path.name, path.read_bytes()))
    lacks_requirements = {"import": ["sglang"]}
    ws.release(extends="images/sglang-gb10", platform=None, accept=lacks_requirements)
    ws.build()
    kernels = f"{SITE}/sglang/kernels/ops/attention/dsa/tilelang_kernel.py"
    defaults = (
        f"import ast; tree = ast.parse(open('{kernels}').read());"
        "print([[ast.unparse(d) for d in f.args.kw_defaults[-3:]] for f in tree.body"
        " if getattr(f, 'name', '').startswith('sparse_attention_fwd_kernel')])"
    )
    said = docker.shell(ws.tag, f'python3 -c "{defaults}"')
    assert said == "[['32', '1', '128'], ['1', 'None', '32']]"


def test_a_diff_that_only_adds_a_module_puts_it_where_it_imports(ws, docker, base):
    base(wheel("eng", "1.0", {"eng/__init__.py": "", "eng/models/__init__.py": ""}))
    ws.write("versions/new.diff", "--- /dev/null\n+++ b/eng/models/new.py\n@@ -0,0 +1 @@\n+v = 1\n")
    ws.release(overlay={"packages": {"eng": {"patches": ["new.diff"]}}})
    ws.build()
    assert docker.shell(ws.tag, "python3 -c 'import eng.models.new as m; print(m.v)'") == "1"


def test_a_file_that_would_be_misplaced_or_lost_is_refused(ws, docker, base, repo):
    base(wheel("eng", "1.0"), wheel("other", "1.0"))
    source = repo("up", {"a.py": "a = 1\n", "b.py": "b = 1\n"})
    nested = [{"source": "up", "from": "a.py", "to": "eng/a.py"}]
    twice = [{"source": "up", "from": name, "to": "c.py"} for name in ("a.py", "b.py")]
    packages = {"eng": {"files": nested}, "other": {"files": twice}}
    ws.release(sources={"up": source.pin()}, overlay={"packages": packages})
    ran = ws.check(code=1)
    assert "eng/a.py would land in eng/eng/a.py" in ran.about("eng")
    assert "another file goes to c.py too" in ran.about("other")


def test_a_base_may_keep_the_working_folder_off_pythons_path(ws, docker, base):
    base(wheel("server", "1.0"))
    safe = f"FROM {ws.defaults['base']}\nENV PYTHONSAFEPATH=1"
    ws.write("versions/add.py", "open('added.py', 'w').write('print(2)')")
    overlay = {"packages": {"server": {"patches": ["add.py"]}}}
    ws.release(base=docker.derive(f"{ws.name}:safe", safe), overlay=overlay)
    ws.build()
    assert docker.shell(ws.tag, "python3 -m server.added") == "2"
