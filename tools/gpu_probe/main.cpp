// The steps of make gpu-check that need nothing but the driver.
#include <iostream>
#include <map>
#include <string_view>

#include "driver.hpp"
#include "parts.hpp"

int main(int argc, char** argv) {
  using namespace gpu_probe;
  const std::map<std::string_view, bool (*)(const Input&)> parts = {
      {"aliases", probe_aliases},
      {"allocation-costs", time_allocations},
      {"call-costs", time_calls},
      {"devices", check_devices},
      {"graphs", check_graphs},
      {"growth", race_growth},
      {"handle-flags", probe_handle_flags},
      {"mapping-costs", time_mapping},
      {"questions", ask_questions},
      {"replay", check_replay},
      {"views", check_views},
      {"full-pool-costs", time_a_full_pool},
      {"rule-breaking", ask_rule_breaking_questions}};
  if (argc < 2 || argc > 4 || !parts.contains(argv[1])) {
    std::cerr << "usage: snugfit_gpu_probe PART [TRACE] [KERNEL.fatbin]\nparts:";
    for (const auto& [name, part] : parts) std::cerr << ' ' << name;
    std::cerr << '\n';
    return 2;
  }
  try {
    Input input{must(snugfit::CudaDevice::open())};
    for (int index = 2; index < argc; ++index) {
      const std::string_view file = argv[index];
      (file.ends_with(".fatbin") ? input.kernel : input.trace) = file;
    }
    MUST(cuCtxPushCurrent, static_cast<CUcontext>(input.device->context()));
    return parts.at(argv[1])(input) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
