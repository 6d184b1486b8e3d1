"""Random weeks of two accounts on three engines, with kills, outages and commands at once."""

import os
import random

import pytest

from imgbuild.engine.client import Engine
from imgbuild.engine.errors import Unreachable
from support import engines
from support.gpu import install_driver
from support.kills import killed_after
from support.marks import repetition

RELEASES = ("r1", "r2")
MACHINES = [("12 1", "580.1"), ("12 1", "590.1"), ("12 0", "580.1")]


class Week:
    """The gate writes down each pass, so the test knows what was really measured."""

    def __init__(self, ws, builder, nodes, folder, monkeypatch):
        self.engines = (builder, *nodes)
        self.hosts = [node.host for node in nodes]
        self.stores = [str(folder / name) for name in ("ci", "laptop")]
        self.monkeypatch = monkeypatch
        self.passes = folder / "driver/passes"
        self.offer = install_driver(builder, folder / "driver")
        self.passes.touch()
        self.ws = ws
        ws.write("fleet.yaml", {"prod": self.hosts, "dev": self.hosts[1:]})
        self.versions, self.definition = {}, "first"
        self.install(MACHINES[0])

    def install(self, machine):
        self.machine = machine
        self.offer(f"GPU={machine[0]} one", f"DRIVER={machine[1]}")

    def write(self):
        passed = f"$V {self.definition} ${{GPU% *}} $DRIVER"
        run = f'test $((V % 4)) != 0; echo "{passed}" >>/driver/passes'
        gates = {"capability": None, "command": {"gpu": True, "args": {"run": run}}}
        for release, version in self.versions.items():
            self.ws.release(release, env={"V": version}, gates=gates)

    def run(self, store, *command, code=None):
        self.monkeypatch.setenv("IMGBUILD_STORE", store)
        return self.ws.run(*command, code=code)

    def at_once(self, *commands):
        started = [
            self.ws.start(*command, env=os.environ | {"IMGBUILD_STORE": store})
            for store, command in zip(self.stores, commands, strict=True)
        ]
        return [self.ws.finish(process) for process in started]

    def tags(self):
        """The version of each tag on each engine, or 0."""
        return {
            tag: [self._version(e, tag) for e in self.engines] for tag in (*RELEASES, "prod", "dev")
        }

    def _version(self, engine, tag):
        image = engine.inspect(f"{self.ws.name}:{tag}")
        return int(dict(x.split("=", 1) for x in image["Config"]["Env"])["V"]) if image else 0

    def passed(self):
        return {tuple(line.split(" ", 1)) for line in self.passes.read_text().splitlines()}

    def answers(self, store):
        status = self.run(store, "status", "--json").json
        return [status[key] for key in ("releases", "groups", "nodes")]


@pytest.fixture
def week(ws, docker, nodes, new_engine, tmp_path, monkeypatch):
    builder = new_engine()
    docker.give(engines.PYTHON_BASE, builder)
    monkeypatch.setenv("DOCKER_HOST", builder.host)
    ws.defaults["base"] = engines.PYTHON_BASE
    made = Week(ws, builder, nodes, tmp_path, monkeypatch)
    for version, release in ((1, "r1"), (2, "r2"), (3, "r1")):
        made.versions[release] = version
        made.write()
        made.run(made.stores[0], "build", release, code=0)
        made.run(made.stores[0], "promote", release, "prod", code=0)
        made.run(made.stores[0], "sync", release, "--to", "prod", code=0)
    return made


def unreachable_after(calls, host, patch):
    left = [calls]
    real = Engine.api

    def api(engine, what):
        left[0] -= engine.host == host
        if engine.host == host and left[0] < 0:
            raise Unreachable("it has gone")
        return real(engine, what)

    patch.setattr(Engine, "api", api)


@pytest.mark.parametrize("seed", [0, repetition(1), repetition(2), repetition(3)])
def test_no_tag_stands_on_an_image_that_has_not_passed_on_this_definition_and_gpu(week, seed):
    chance = random.Random(seed)

    def command():
        release = chance.choice(RELEASES)
        return chance.choice(
            [
                ("build", release),
                *[("build", release, "--again")] * 3,
                ("promote", release, chance.choice(["prod", "prod", "dev"])),
                ("promote", release, "prod", "--again"),
                ("sync", release, "--to", *chance.sample(week.hosts, chance.randint(1, 2))),
                ("rollback", release),
                ("rollback", "prod"),
            ]
        )

    after, is_whole, tagged = week.tags(), True, [1, 2, 3]
    # Each release has its own versions, so a version stands for one image.
    built = {"r1": [1, 3], "r2": [2]}
    for version in range(4, 32):
        before, commands = after, [command() for _ in range(chance.choice([1, 1, 2]))]
        if "build" in (one[0] for one in commands):
            release = next(one[1] for one in commands if one[0] == "build")
            earlier = [one for one in built[release] if one != week.versions[release]]
            is_new = not earlier or chance.random() < 0.3
            week.versions[release] = version if is_new else chance.choice(earlier)
            built[release] += [version] * is_new
            if chance.random() < 0.3:
                week.definition = chance.choice(["first", "second", "third"])
            elif chance.random() < 0.7:
                week.install(chance.choice(MACHINES))
            week.write()
            tagged += [week.versions[one[1]] for one in commands if one[0] == "build"]
        fault = len(commands) == 1 and chance.choice([None, None, "kill", "outage"])
        if len(commands) == 2:
            week.at_once(*commands)
        else:
            with (
                pytest.MonkeyPatch.context() as patch,
                killed_after(chance.randrange(16) if fault == "kill" else 999),
            ):
                if fault == "outage":
                    unreachable_after(chance.randrange(40), week.hosts[1], patch)
                week.run(chance.choice(week.stores), *commands[0])
        after = week.tags()
        story = (version, commands, fault, before, after)

        passed = week.passed()
        proven = {0, *(int(version) for version, _ in passed)}
        assert {one for versions in after.values() for one in versions} <= proven, story
        for release in RELEASES:
            is_moved = after[release][0] != before[release][0]
            if is_moved and ("rollback", release) not in commands:
                setting = f"{week.definition} {' '.join(week.machine)}"
                assert (str(after[release][0]), setting) in passed, story
            if commands == [("rollback", release)]:  # No node moves forward.
                for old, new in zip(before[release], after[release], strict=True):
                    assert new == old or old in tagged[tagged.index(new) :], story
        if any("prod" in one and one[0] != "sync" for one in commands):
            has_moved = after["prod"][1:] != before["prod"][1:]
            is_whole = not fault and (is_whole or has_moved)
        assert not is_whole or after["prod"][1] == after["prod"][2], story

    # A killed command may have written only to its store, which the next one passes on.
    week.versions = {"r1": 101, "r2": 102}
    week.write()
    for store in week.stores:
        for release, group in zip(RELEASES, ("prod", "dev"), strict=True):
            week.run(store, "build", release, code=0)
            week.run(store, "promote", release, group, code=0)
    assert week.answers(week.stores[0]) == week.answers(week.stores[1])


def test_two_promotions_at_once_leave_all_nodes_on_the_one_that_the_history_has_last(week):
    for _ in range(3):
        ends = week.at_once(*(("promote", release, "prod", "--again") for release in RELEASES))
        assert 0 in [end.code for end in ends], ends
        [prod, _] = week.run(week.stores[1], "status", "--json", code=0).json["groups"]
        assert [node["tagged"] for node in prod["nodes"]] == [prod["identity"]] * 2
