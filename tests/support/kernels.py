"""A Makefile project with several CUDA units, and what a build says of them."""

import json

MAKEFILE = """\
objects = $(patsubst %.cu,%.o,$(wildcard *.cu))
libkernels.so: $(objects)
\tg++ -shared $^ -o $@ -L/usr/local/cuda/lib64 -lcudart_static
%.o: %.cu
\tnvcc -gencode arch=compute_121a,code=sm_121a -Xcompiler -fPIC -c $< -o $@
"""
BUILD = ["make -j$MAX_JOBS", "install -D libkernels.so $OUT/opt/libkernels.so"]


def kernel(number, salt):
    """The salt keeps it out of the compiler cache of an earlier run."""
    return f"__global__ void kernel{number}_{salt}(int* x) {{ *x = {number}; }}\n"


def project(count, salt):
    return {"Makefile": MAKEFILE} | {f"k{n}.cu": kernel(n, salt) for n in range(count)}


def units(ws, source="kernels"):
    profile = json.loads(ws.read(".imgbuild/r1/profile.json"))
    return {unit["name"].partition("/")[2]: unit for unit in profile["sources"][source]["units"]}
