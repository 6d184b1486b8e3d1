"""An operator's week: each image is measured once, and every account gets the same answers."""

import shutil

from imgbuild.core import events
from support import engines
from support.servers import wait_until
from support.workspace import Workspace


def ci_loop(ws, **codes):
    """Build each release as a push would, and return whether any container was started."""
    seen = []
    with events.listening(seen.append):
        for release, code in codes.items():
            ws.build("--locked", release=release, code=code)
    return any(event.kind == "run" and " run " in event.subject for event in seen)


def test_the_week(ws, docker, operator, nodes, monkeypatch, tmp_path):
    operator.use_store("ci")
    operator.release("r17", 150, at_least=100)
    operator.release("r18", 153, baseline="r17", max_drop=2)
    operator.release("r27", 140, baseline="r18", max_drop=2)
    for release, code in (("r17", 0), ("r18", 0), ("r27", 1)):
        gate = ws.build(release=release, code=code).gates["glm"]
    assert gate["detail"] == "score is 140, and at least 151 is needed: 2 below the 153 of r18"
    assert "glm" in ws.read(f"{gate['report']}/models.json")
    assert "does not exist" in ws.run("promote", "r27", "prod", code=1).err

    ws.run("promote", "r18", "prod")
    assert operator.releases_of("prod", docker) == ["r18"] * 3
    serve = ("run", "--detach", "--name=glm", "--network=none", f"{ws.name}:prod", "sleep", "600")
    servers = [node(*serve) for node in nodes]
    assert not ci_loop(ws, r17=0, r18=0, r27=1)

    ws.run("promote", "r17", "prod")
    ws.run("promote", "r18", "prod")
    on_ci = ws.run("status")
    operator.use_store("laptop")
    on_laptop = ws.run("status")
    assert page(on_laptop) == page(on_ci)
    assert max(map(len, on_laptop.out.splitlines())) <= 80
    for part in ("glm: score 153", "candidate", "glm: fail", f"{ws.name}:prod is r18", "glm r18"):
        assert part in on_laptop.out

    assert ws.run("rollback", "prod", "--json").json["release"] == "r17"
    assert operator.releases_of("prod", docker) == ["r17"] * 3
    assert [node("ps", "--quiet", "--no-trunc") for node in nodes] == servers
    assert "no previous image" in ws.run("rollback", "prod", code=1).err

    # The rollback stands for CI too. The laptop's first builds find nothing to do.
    assert not ci_loop(ws, r17=0, r18=0, r27=1)
    operator.use_store("ci")
    assert "--again" in ws.run("promote", "r18", "prod", code=1).err
    assert operator.releases_of("prod") == ["r17"] * 2

    # A wider limit tags r27 by the number that it has, while production is being served.
    operator.release("r27", 140, baseline="r18", max_drop=20)
    assert ws.build(release="r27").gates["glm"]["reused"]
    ws.run("promote", "r27", "prod")

    # A laptop with no engine needs only the nodes.
    operator.use_store("another-laptop")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    ws.run("rollback", "prod")
    assert operator.releases_of("prod") == ["r17"] * 2
    ws.run("promote", "r18", "prod", "--again")
    status = ws.run("status", "--json").json
    assert [one["tagged"]["scores"]["glm"]["score"] for one in status["releases"]] == [
        150,
        153,
        140,
    ]
    assert status["groups"][0]["release"] == "r18"
    assert operator.runs == [150, 153, 140]


def page(ran):
    """Without the builds that other tests run on the same engine."""
    return [part for part in ran.out.strip().split("\n\n") if " has run for " not in part]


def test_a_bundle_with_a_baseline_reaches_its_tag_offline(
    ws, docker, operator, new_engine, monkeypatch, tmp_path
):
    operator.release("r0", 150)
    ws.build(release="r0")
    operator.release("r1", 149, baseline="r0", max_drop=2)
    ws.run("bundle", "r1", "--with-base", "-o", tmp_path / "r1.tar")

    engine = new_engine()
    monkeypatch.setenv("DOCKER_HOST", engine.host)
    operator.use_store("elsewhere")
    site = Workspace(tmp_path / "site")
    site.run("bundle", "--load", tmp_path / "r1.tar")
    shutil.rmtree(ws.root)
    assert "score 149 (r0: 150)" in site.build("--offline", "--locked").gates["glm"]["detail"]
    assert engine.inspect(ws.tag) and site.read("../runs").split() == ["150", "149"]


def test_bisect_measures_neither_end_again(ws, operator):
    operator.release("r0", 150)
    ws.build(release="r0")
    operator.release("r1", 120, baseline="r0", max_drop=2)
    ws.build(code=1)
    operator.use_store("laptop")
    assert (
        "SCORE" in ws.run("bisect", "r0", "r1", "--gate", "glm", "--json").json["culprit"]["name"]
    )
    assert operator.runs == [150, 120]
    ws.run("bisect", "r0", "r1", "--gate", "glm", "--restart")
    assert operator.runs == [150, 120, 120, 150]


def test_cluster_takes_the_free_nodes_of_a_group(ws, operator, nodes):
    operator.release("r1", 150, nodes=operator.hosts[:1])
    ws.build()
    ws.run("promote", "r1", "prod")
    nodes[0]("run", "--detach", "--name=glm", "--network=none", f"{ws.name}:prod", "sleep", "600")
    operator.release("r1", 151, nodes=operator.hosts[:1])
    assert "--cluster GROUP" in ws.run("build", "r1", code=3).out
    ws.build("--cluster", "prod")
    ws.run("verify", "r1", "--cluster", operator.hosts[1])
    ws.run("promote", "r1", "prod")
    assert operator.runs == [150, 151, 151]

    operator.release("r1", 151)
    assert "runs on 2 nodes" in ws.build("--cluster", operator.hosts[1], code=2).json["error"]


def test_status_shows_another_accounts_build_with_its_progress_and_log(
    ws, docker, commands, stack, monkeypatch, tmp_path
):
    commands("echo compiling; sleep 600; touch $OUT/made", base=engines.SHELL_BASE)
    build = ws.start("build", "r1")
    stack.callback(build.kill)
    monkeypatch.setenv("IMGBUILD_STORE", str(tmp_path / "laptop"))

    def ours():
        return [one for one in ws.run("status", "--json").json["builds"] if one["tag"] == ws.tag]

    wait_until(lambda: any("tool.native" in one["steps"] for one in ours()), "the compile")
    [running] = ours()
    assert running["command"] == "build" and running["log"].endswith("-build.log")
    shown = ws.run("status").out
    assert f"build {ws.tag} has run for" in shown and max(map(len, shown.splitlines())) <= 80
    build.terminate()
    ws.finish(build)
    assert not ours()
