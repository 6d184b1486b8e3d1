// Stands in for DeepGEMM's bindings: an empty module that needs its CUTLASS submodule.
#include <Python.h>
#include <cutlass/version.h>

static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};

PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
