"""Random edits of a workspace and its sources, for the tests that no shortcut changes an image."""

import random

from support import projects

SETUP = """
import os
from pathlib import Path
from setuptools import Extension, setup

ops = sorted(path.stem for path in Path("app/ops").glob("op*.py"))
Path("app/registry.py").write_text(f"OPS = {ops}")
macros = [("OPS", str(len(ops))), ("LEVEL", os.environ.get("LEVEL", "0"))]
library = Extension("app.lib", ["answer.c"], include_dirs=["ours", "theirs"], define_macros=macros)
setup(packages=["app", "app.ops"], ext_modules=[library])
"""
FILES = projects.PURE | {
    "setup.py": SETUP,
    "answer.c": "#include <tile.h>\nint answer(void) { return TILE + OPS + LEVEL; }\n",
    "theirs/tile.h": "#define TILE 1\n",
    "app/ops/__init__.py": "",
    "app/ops/op0.py": "x = 0\n",
    "app/patched.py": "a = 0\nb = 0\n",
    "docs/index.md": "",
}
TEMPLATE = """
{{ m.compiling(build.stage ~ ".native", build.env) }} \\
    --mount=source=build/mine/make.sh,target=/make.sh {{ m.unpack_native(build) }} \\
    && mkdir -p /out && sh /make.sh WORD >/out/made \\
    {{ m.finish_native(build) }}
"""


class Editor:
    """Each `edit_` method makes one kind of edit, and leaves a valid release."""

    def __init__(self, ws, repo, seed):
        self.ws = ws
        self.random = random.Random(seed)
        self.app = repo("app", FILES)
        self.tool = repo("tool")
        self.order = ["app", "tool"]
        self.keys = {}
        self.app_build = dict(projects.SPLIT["build"])
        self.tool_build = {"with": "mine"}
        self.patches = []
        ws.write("images/high/image.yaml", {"extends": "images/low"})
        ws.write("images/high/Dockerfile.j2", '{% extends "images/low/Dockerfile.j2" %}')
        ws.write("images/low/image.yaml", {})
        ws.write("build/mine.yaml", {"template": "build/mine.j2"})
        self.edit_image_template()
        self.edit_builder_template()
        self.edit_script()
        self.save()

    def rounds(self, edits_a_round):
        """Every kind of edit once, in a random order. Gives the names of each round's edits."""
        names = [name for name in dir(self) if name.startswith("edit_")]
        self.random.shuffle(names)
        for start in range(0, len(names), edits_a_round):
            for name in names[start : start + edits_a_round]:
                getattr(self, name)()
            self.save()
            yield names[start : start + edits_a_round]

    def save(self):
        sources = {
            "app": self.app.pin() | {"build": self.app_build, "patches": self.patches},
            "tool": self.tool.pin() | {"build": self.tool_build},
        }
        ordered = {name: sources[name] for name in self.order}
        self.ws.release(extends="images/high", sources=ordered, python=projects.PYTHON, **self.keys)

    def number(self):
        """Always four digits, so that an edit keeps a file's size."""
        return self.random.randrange(1000, 10000)

    def edit_image_env(self):
        self.keys["env"] = {} if self.keys.get("env") else {"A": str(self.number())}

    def edit_command(self):
        self.keys["cmd"] = ["echo", str(self.number())]

    def edit_build_env(self):
        self.app_build["env"] = {"LEVEL": str(self.number())}

    def edit_toolchain_env(self):
        self.keys["toolchain"] = {"env": {"CFLAGS": f"-DUNUSED={self.number()}"}}

    def edit_run(self):
        self.tool_build["run"] = [f"echo {self.number()} >$OUT/ran"]

    def edit_hidden_files(self):
        hidden = self.app_build["not_native"]
        self.app_build["not_native"] = [] if hidden else projects.SPLIT["build"]["not_native"]

    def edit_order(self):
        self.order.reverse()
        self.patches.reverse()

    def edit_image_template(self):
        block = f"{{% block environment %}}\nENV T={self.number()}\n{{% endblock %}}\n"
        self.ws.write("images/low/Dockerfile.j2", '{% extends "images/Dockerfile.j2" %}' + block)

    def edit_builder_template(self):
        self.ws.write("build/mine.j2", TEMPLATE.replace("WORD", str(self.number())))

    def edit_script(self):
        self.ws.write("build/mine/make.sh", f"echo $1 {self.number()}")

    def edit_patch_a_line(self):
        name = self.random.choice("ab")
        self._carry(
            self.ws.edits(name, ("app/patched.py", f"{name} = 0", f"{name} = {self.number()}"))
        )

    def edit_patch_adds_a_file(self):
        self.ws.write(
            "versions/add.diff", self.app.diff({"app/ops/op_.py": f"x = {self.number()}\n"})
        )
        self._carry("add.diff")

    def edit_patch_shadows_a_header(self):
        header = {"ours/tile.h": f"#define TILE {self.number()}\n"}
        self.ws.write("versions/shadow.diff", self.app.diff(header))
        self._carry("shadow.diff")

    def edit_drop_a_patch(self):
        del self.patches[:1]

    def edit_commit_python(self):
        self.app.change({"app/model.py": f"x = {self.number()}\n"})

    def edit_commit_a_header(self):
        self.app.change({"theirs/tile.h": f"#define TILE {self.number()}\n"})

    def edit_add_a_file(self):
        self.app.change({f"app/ops/op{self.number()}.py": "x = 1\n"})

    def edit_rename_a_file(self):
        old = self.random.choice(self._ops())
        self.app.change({old: None, f"app/ops/op{self.number()}.py": "x = 0\n"})

    def edit_delete_a_file(self):
        if len(self._ops()) == 1:
            self.edit_add_a_file()
        self.app.change({self._ops()[0]: None})

    def _ops(self):
        return sorted(f"app/ops/{path.name}" for path in self.app.path.glob("app/ops/op*.py"))

    def _carry(self, patch):
        if patch not in self.patches:
            self.patches.append(patch)
