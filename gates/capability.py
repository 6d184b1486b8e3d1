"""The GPU is the one that the image was built for."""

from gates.lib.driver import Driver
from gates.lib.probe import Failed, Image
from imgbuild.cuda.arch import Arch


def check(image: Image) -> str:
    gpu = Driver().describe()
    found = Arch.parse(gpu["capability"])
    in_family = image.arch.suffix == "f" and image.arch.runs_on(found)
    if found[:2] != image.arch[:2] and not in_family:
        raise Failed(f"the image is for {image.arch}, and the {gpu['name']} is {found}")
    return f"{gpu['name']}, {found}, driver {gpu['driver']}"
