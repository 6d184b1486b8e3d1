#include <cutlass/version.h>

#include "core/registration.h"

REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
