"""The GPU is the one that the image was built for."""

from gates.lib.driver import Driver
from gates.lib.probe import Failed, Image
from imgbuild.cuda.arch import Arch


def check(image: Image) -> str:
    gpu = Driver().describe()
    actual = Arch.parse(gpu["capability"])
    if not image.arch.is_meant_for(actual):
        raise Failed(f"the image is for {image.arch}, and the {gpu['name']} is {actual}")
    return f"{gpu['name']}, {actual}, driver {gpu['driver']}"
