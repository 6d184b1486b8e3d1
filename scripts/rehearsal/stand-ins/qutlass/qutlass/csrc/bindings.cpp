// Stands in for QuTLASS's bindings, and registers nothing.
#include <cutlass/version.h>
