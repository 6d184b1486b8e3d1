"""python -m scripts.rehearsal.serve HOME [COMMAND [OPTION]...]"""

import subprocess
import sys
from pathlib import Path

from scripts.rehearsal.serve.inputs import make_workspace


def main(home: Path, arguments: list[str]) -> int:
    workspace = make_workspace(home)
    command, *options = arguments or ["build"]
    return subprocess.call(["imgbuild", "-C", workspace, command, "serve", *options])


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
