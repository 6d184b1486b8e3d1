#include "flash_kda.h"

#include <stdexcept>

#ifndef FLASH_KDA_PATCHED
#error "The PATCH_COMMAND of flashkda.cmake was not applied"
#endif

static std::runtime_error absent() { return std::runtime_error("FlashKDA is a stand-in here"); }

int64_t get_workspace_size(int64_t, int64_t, int64_t) { throw absent(); }

void fwd(Tensor, Tensor, Tensor, Tensor, Tensor, double, Tensor, Tensor, Tensor, Tensor, double,
         MaybeTensor, MaybeTensor, MaybeTensor) {
  throw absent();
}
