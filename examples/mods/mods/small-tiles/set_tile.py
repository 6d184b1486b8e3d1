import json
from pathlib import Path

from engine import kernels

tile = json.loads(Path("gb10.json").read_text())["tile"]
path = Path(kernels.__file__)
path.write_text(path.read_text().replace("TILE = 128", f"TILE = {tile}"))
