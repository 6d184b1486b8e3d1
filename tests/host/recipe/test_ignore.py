import pytest

from imgbuild.recipe.ignore import IgnoreFiles

FILES = [f"{top}{name}" for top in ("", "a/", "a/a/", "a/b/") for name in ("x.so", "y.py", "c")]


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("*.so", "!/x.so"),
        ("*.so", "!b/\n!a"),
        ("a/", "!y.py"),
        ("c/\nb/  ", ""),
        ("*\n!*/\n!*.py", ""),
        ("a/**\n!a/c", ""),
        ("/c\na/*/c", "/y.py"),
        ("\ufeff*.so\r\n# c\r\nb/\r\n", ""),
        ("[z-a]\n!\nc\\\n/\ny.py", ""),
    ],
)
def test_files_are_ignored_as_git_ignores_them(repo, outer, inner):
    made = repo(files={"README": ""})
    rules = {".gitignore": outer, "a/.gitignore": inner}
    for name, text in (dict.fromkeys(FILES, "") | rules).items():
        made.write(name, text.encode())
    by_git = made.git("ls-files", "--others", "--ignored", "--exclude-standard").split()
    ours = filter(IgnoreFiles(made.path).ignored_by, FILES)
    assert set(ours) == set(by_git) & set(FILES) != set()
