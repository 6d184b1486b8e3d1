"""Rewrites an nvcc command to make only the code that the GPU would run."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .command import Command, parse
from .gpu_code import CannotRetarget, Code, choose_code, deciding_code, has_code_for_other_gpus
from .memo import digest
from .nvcc_plan import Plan, read_plan

_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_ARCH_OPTIONS = (
    "-gencode",
    "--generate-code",
    "-arch",
    "--gpu-architecture",
    "-code",
    "--gpu-code",
)
_OPTIONS_FILE = ("-optf", "--options-file")


def retarget(command: Command, plan: Plan, cuda_arch: str, scratch: Path) -> tuple[Command, Plan]:
    """Return the command to run and its plan, which are the given ones if nothing is to change.

    Raises CannotRetarget if code for other GPUs has to stay. `scratch` gets new options files.
    """
    gpu = int(re.sub(r"\D", "", cuda_arch))
    codes = _codes(plan)
    # CMake compares what this compile makes with what it asked for.
    is_compiler_id = any("CMakeCUDACompilerId.cu" in word for word in command.arguments)
    if is_compiler_id or not has_code_for_other_gpus(codes, gpu):
        return command, plan
    if obstacle := next(_obstacles(plan, codes), None):
        raise CannotRetarget(obstacle)
    chosen = choose_code(codes, gpu)
    if any(map(_has_relocatable_code, _device_link_inputs(plan))):
        raise CannotRetarget("it links relocatable device code")

    environment = dict(command.environment)
    for name in _VARIABLES:
        words = _split_options(environment.get(name, ""))
        environment[name] = " ".join(_without_architectures(words, scratch))
    arguments = [*_without_architectures(command.arguments, scratch)]
    arguments += [f"-gencode=arch=compute_{ptx},code=sm_{real}" for real, ptx in sorted(chosen)]
    new_command = parse(command.compiler, arguments, environment)

    new_plan = read_plan(new_command)
    if not new_plan:
        raise CannotRetarget(f"nvcc refuses to compile it for sm_{gpu}")
    new_codes = deciding_code(_codes(new_plan))
    if (
        any(_obstacles(new_plan, new_codes))
        or any(code.kind == "ptx" for code in new_codes)
        or {(code.real, code.virtual) for code in new_codes} != chosen
    ):
        raise CannotRetarget("its architectures are given in a way that cannot be rewritten")
    return new_command, new_plan


def _codes(plan: Plan) -> set[Code]:
    """Return the device code that a plan makes, each piece traced back to its PTX."""
    virtual_by_file = {
        step.value_of("-o"): step.value_of("-arch").removeprefix("compute_")
        for step in plan.steps_of("cicc")
    }
    for step in plan.steps_of("ptxas"):
        for file in virtual_by_file.keys() & step.words:
            virtual_by_file[step.value_of("-o")] = virtual_by_file[file]

    codes = set()
    for kind, arch, file, is_from_device_link in plan.images:
        if kind == "elf" and is_from_device_link:
            codes.add(Code("link", arch, arch))
        elif kind in ("elf", "ptx") and file in virtual_by_file:
            codes.add(Code(kind, arch, virtual_by_file[file]))
        else:
            codes.add(Code("nvvm" if kind == "nvvm" else "other", arch, arch))
    return codes


def _obstacles(plan: Plan, codes: set[Code]) -> Iterator[str]:
    """Yield each reason why a command's architectures may not be changed."""
    kinds = {code.kind for code in codes}
    if any("Cannot find valid GPU" in message for message in plan.messages):
        yield "-arch=native finds no GPU in a build"
    if any(" --embedded-fatbin=" not in step.line for step in plan.steps_of("fatbinary")):
        yield "a fat binary in a file of its own may be chosen by its name"
    if "other" in kinds:
        yield "it holds code that nvcc does not compile from CUDA source"
    if "nvvm" in kinds:
        yield "link-time optimisation makes its code in the device link"
    if any(" -D__CUDACC_RDC__" in step.line for step in plan.steps):
        yield "relocatable device code must match its device link"


def _device_link_inputs(plan: Plan) -> Iterator[Path]:
    """Yield the paths of all files that the device link may read. Not all of them exist."""
    for step in plan.steps_of("nvlink"):
        words = step.words[1:]
        folders = [word.removeprefix("-L") for word in words if word.startswith("-L")]
        for word in words:
            if word.startswith("-l") and word != "-lcudadevrt":
                yield from (Path(folder, f"lib{word.removeprefix('-l')}.a") for folder in folders)
            elif not word.startswith("-") and word != step.value_of("-o"):
                yield Path(word)


def _has_relocatable_code(path: Path) -> bool:
    if not path.is_file():
        return False
    content = path.read_bytes()
    is_thin_archive = content.startswith(b"!<thin>")  # It only names its members.
    return path.suffix in (".cubin", ".fatbin") or is_thin_archive or b"__nv_relfatbin" in content


def _split_options(text: str) -> list[str]:
    """Return the words of an options file or a variable, with their quotes."""
    return re.findall(r'(?:[^\s"\\]|\\.?|"(?:[^"\\\n]|\\.)*")+', text, re.ASCII)


def _without_architectures(arguments: Iterable[str], scratch: Path) -> Iterator[str]:
    """Yield the arguments that do not choose architectures, also inside options files."""
    words = iter(arguments)
    for word in words:
        option, equals, value = word.replace('"', "").partition("=")
        if option in _ARCH_OPTIONS:
            if not equals:
                next(words, "")
        elif option in _OPTIONS_FILE:
            files = (value if equals else next(words, "")).replace('"', "").split(",")
            copies = ",".join(_options_file_without_architectures(file, scratch) for file in files)
            yield from [f"{option}={copies}"] if equals else [word, copies]
        elif not equals and re.fullmatch(r"-X[a-z].*|--.*-options", option):
            yield from [word, next(words, "")]  # The second word is for another tool.
        else:
            yield word


def _options_file_without_architectures(file: str, scratch: Path) -> str:
    """Return the file, or else a copy that is named by its content so that the cache can hit."""
    words = _split_options(os.fsdecode(Path(file).read_bytes()))
    kept = [*_without_architectures(words, scratch)]
    if kept == words:
        return file
    content = os.fsencode(" ".join(kept) + "\n")
    copy = scratch / f"options.{digest(content)}"
    partial = scratch / f"{copy.name}.{os.getpid()}"
    partial.write_bytes(content)
    partial.replace(copy)
    return str(copy)
