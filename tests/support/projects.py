"""Small projects for the tests to build."""

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "app"
version = "1.0"
dependencies = []
"""

PURE = {
    "pyproject.toml": PYPROJECT,
    "app/__init__.py": "",
    "app/model.py": "x = 1\n",
    "app/templates/chat.jinja": "a data file\n",
    "MANIFEST.in": "graft app/templates\n",
}

# The library is compiled from two C files, of which a Python script generates one.
NATIVE = PURE | {
    "setup.py": """
import subprocess, sys
from setuptools import Extension, setup

subprocess.run([sys.executable, "csrc/generate.py"], check=True)
setup(packages=["app"], ext_modules=[Extension("app.lib", ["csrc/answer.c", "csrc/generated.c"])])
""",
    "csrc/answer.c": "int generated(void);\nint answer(void) { return generated() + 1; }\n",
    "csrc/generate.py": (
        'open("csrc/generated.c", "w").write("int generated(void) { return 41; }")\n'
    ),
}

ANSWER = (
    "python -c 'import app, ctypes, glob;"
    ' print(ctypes.CDLL(glob.glob(app.__path__[0] + "/lib*.so")[0]).answer())\''
)
SPLIT = {"build": {"with": "wheel", "not_native": ["/app/**", "/*.md", "/docs/"]}}
SITE = "/opt/venv/lib/python3.11/site-packages"
BASE_SITE = "/opt/theirs/lib/python3.11/site-packages"
PYTHON = {"version": "3.11"}
NO_GATES = dict.fromkeys(("identity", "arch", "symbols", "built-imports", "entrypoint"))
"""Turns off the default gates, which are half the cost of a small build."""


def requiring(*dependencies, to_build=()):
    text = PYPROJECT.replace("dependencies = []", f"dependencies = {list(dependencies)}")
    return text.replace('["setuptools"]', str(["setuptools", *to_build]))
