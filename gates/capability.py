"""The GPU is the one that the image was built for."""

from gates.lib.driver import Driver
from gates.lib.probe import Failed, Image
from imgbuild.cuda.arch import Arch


def check(image: Image) -> str:
    gpu = Driver().describe()
    found = Arch.parse(gpu["capability"])
    if not image.arch.is_meant_for(found):
        raise Failed(f"the image is for {image.arch}, and the {gpu['name']} is {found}")
    return f"{gpu['name']}, {found}, driver {gpu['driver']}"
