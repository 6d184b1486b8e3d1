"""After a prune and a restart, Docker's classic store writes the next layer by comparing files."""

from support import engines, projects


def test_a_patch_that_keeps_every_size_survives_a_restart_of_the_engine(
    ws, docker, app, new_engine, monkeypatch
):
    engine = new_engine("classic")
    docker.give(engines.PYTHON_BASE, engine)
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    ws.defaults["base"] = engines.PYTHON_BASE
    source = app()

    def build_with(value):
        edit = ws.edits("fix", ("app/model.py", "1", value))
        source.release(projects.SPLIT | {"patches": [edit]})
        return ws.build()

    build_with("2")
    engine("buildx", "prune", "--all", "--force")
    build_with("3")
    engine.stop()
    engine.start()

    with monkeypatch.context() as unchecked:
        unchecked.setattr("imgbuild.pipeline.assemble.is_misordered", lambda *_: False)
        build_with("4")
    engine.give(ws.tag, docker)
    assert docker.shell(ws.tag, f"cat {projects.SITE}/app/model.py") == "x = 4"

    built = build_with("5")
    assert "unusual order" in built.err and "still" not in built.err
    assert ws.run("reproduce", "r1", "--json").json["second"] == built.json["identity"]
