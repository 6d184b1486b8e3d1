from support import projects

WHEEL = {"with": "wheel"}


def test_a_wheel_that_ships_a_sources_package_is_refused_with_a_reused_lock_offline(ws, app, index):
    index.wheel("infer", "1.0", {"infer/__init__.py": "", "app/__init__.py": "", "app/op.py": "1"})
    source = app(projects.PURE | {"pyproject.toml": projects.requiring("infer")})
    ws.run("lock", "r1")
    source.change({"app/op.py": "2"})
    source.release()
    ws.run("checkout", "r1", "app", ws.root.parent / "fetched")
    said = ws.run("check", "r1", "--offline", "--json", code=1).about("app files")
    assert "error: it and infer-1.0-py3-none-any.whl both install 1 path: app/op.py" in said


def test_a_subpackage_that_the_build_may_leave_out_only_warns(ws, app, index):
    index.wheel("cute", "1.0", {"app/cute/__init__.py": "theirs"})
    files = {"pyproject.toml": projects.requiring("cute"), "app/cute/__init__.py": "ours"}
    app(projects.PURE | files)
    assert ws.check().about("app files").startswith("warning: it and cute-1.0")


def test_an_output_that_a_wheel_has_too_is_refused(ws, app, index):
    index.wheel("prebuilt", "1.0", {"app/_C.abi3.so": "theirs", "other/_C.abi3.so": ""})
    source = app(projects.PURE | {"pyproject.toml": projects.requiring("prebuilt")})
    source.release({"build": WHEEL | {"outputs": ["app/_C.*so", "*.so"]}})
    assert "both install 1 path: app/_C.abi3.so" in ws.check(code=1).about("app files")


def test_our_library_beside_a_wheels_copy_is_refused_until_that_is_excluded(ws, commands, index):
    index.wheel("nccl", "1.0", {"nvidia/nccl/lib/libnccl.so.2": "theirs"})
    index.wheel("torch", "1.0", requires=["nccl"])
    python = projects.PYTHON | {"packages": ["torch"]}
    build = {"outputs": ["/usr/local/lib/libnccl.so.2"]}
    commands("true", build=build, python=python)
    assert "has nvidia/nccl/lib/libnccl.so.2" in ws.check(code=1).about("tool files")
    commands("true", build=build, python=python | {"exclude": ["nccl"]})
    ws.check()


def test_two_sources_that_own_one_path_are_refused(ws, repo, index):
    first = repo("app", projects.PURE)
    second = repo("fork", projects.PURE | {"app/model.py": "x = 2\n"})

    def check():
        build = WHEEL | {"packages": ["app"]}
        sources = {"app": first.pin() | {"build": WHEEL}, "fork": second.pin() | {"build": build}}
        ws.release(sources=sources, python=projects.PYTHON)
        return ws.check(code=1).about("app files")

    assert "it and the source fork both build app" in check()
    second.change({"pyproject.toml": projects.PYPROJECT.replace('"app"', '"fork"')})
    assert "it and the source fork both install 1 path: app/model.py" in check()
    ws.write("versions/r2.yaml", {"extends": "versions/r1", "python": {"prefer": ["fork"]}})
    ws.run("check", "r2")
