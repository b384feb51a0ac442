#pragma once

#include <memory>
#include <string>

#include "snugfit/cuda_device.hpp"

// Each part has a process to itself, with the device's context current. It prints rows of figures,
// returns false if something that must hold does not, and throws if it cannot go on.
namespace gpu_probe {

struct Input {
  std::shared_ptr<snugfit::CudaDevice> device;
  std::string trace{};
  /// The compiled kernel's file. A part that is given none uses fills and copies.
  std::string kernel{};
};

bool check_devices(const Input& input);
bool check_replay(const Input& input);
bool check_graphs(const Input& input);
bool check_views(const Input& input);
bool ask_questions(const Input& input);
bool ask_rule_breaking_questions(const Input& input);
bool probe_aliases(const Input& input);
bool probe_handle_flags(const Input& input);
bool race_growth(const Input& input);
bool time_a_full_pool(const Input& input);
bool time_allocations(const Input& input);
bool time_calls(const Input& input);
bool time_mapping(const Input& input);

}  // namespace gpu_probe
