// Stands in for FlashKDA: the two functions that vLLM registers.
#pragma once
#include <torch/csrc/stable/tensor.h>

#include <optional>

using torch::stable::Tensor;
using MaybeTensor = std::optional<Tensor>;

int64_t get_workspace_size(int64_t, int64_t, int64_t);
void fwd(Tensor, Tensor, Tensor, Tensor, Tensor, double, Tensor, Tensor, Tensor, Tensor, double,
         MaybeTensor, MaybeTensor, MaybeTensor);
