// Stands in for DeepGEMM's bindings: an empty module that needs its CUTLASS submodule, and libdw.
#include <Python.h>
#include <cutlass/version.h>
#include <elfutils/libdwfl.h>

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
PyMODINIT_FUNC PyInit__C_extension() { return PyModule_Create(&module); }
