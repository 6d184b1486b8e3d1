"""python -m scripts.retarget VLLM_TREE: compile both ways, run both on this GPU, and compare."""

import sys
import tempfile
from pathlib import Path

from gates.lib.driver import Driver
from scripts.retarget import choice, marlin
from scripts.retarget.compiler import Compiler


def main(tree: Path) -> None:
    gpu = Driver().describe()
    print(f"{gpu['name']} ({gpu['capability']}), driver {gpu['driver']}")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        before = Compiler(folder / "before", retarget_for=None)
        after = Compiler(folder / "after", retarget_for=gpu["capability"])
        same_choice = choice.compare(before, after, gpu["capability"].replace(".", ""))
        same_numbers = marlin.compare(before, after, marlin.sources(tree, folder / "csrc"))
    sys.exit(0 if same_choice and same_numbers else "error: retargeting changed a result")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
