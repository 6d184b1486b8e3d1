"""A source whose CMake declares dependencies, and their pins in the lock."""

import json

BUILD = {"with": "commands", "run": ["cmake -B build $CMAKE_ARGS"]}


def cmake_source(ws, repo):
    """A repository, and a function that commits its CMake and writes a release that builds it."""
    made = repo("app")

    def release(text, files=None, keys=None, **settings):
        made.change({"CMakeLists.txt": text, "README": made.head} | (files or {}))
        own = made.pin() | {"cmake": {}, "build": BUILD} | settings
        ws.release(sources={"app": own}, **(keys or {}))

    made.release = release
    return made


def pins(ws):
    ws.run("lock", "r1")
    return {name: dep["commit"] for name, dep in deps_of(ws.lock()).items()}


def deps_of(lock):
    return lock["sources"]["app"].get("deps", {})


def edit_lock(ws, change):
    lock = ws.lock()
    change(deps_of(lock))
    ws.write("versions/r1.lock.json", json.dumps(lock))
