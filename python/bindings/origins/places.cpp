#include "places.hpp"

#include <algorithm>
#include <filesystem>

#include "../vocabulary.hpp"

namespace snugfit::python {
namespace {

constexpr std::size_t kMostPlaces = 200'000;
constexpr Py_ssize_t kLongestName = 4096;

struct Landmark {
  std::string_view file;
  std::string_view function;
  Role role;
};
constexpr Landmark kLandmarks[] = {
    {"nn/modules/module.py", "_wrapped_call_impl", Role::kCallsModule},
    {"nn/modules/module.py", "_apply", Role::kMovesModule},
    {"optim/optimizer.py", "wrapper", Role::kStepsOptimizer},
    {"utils/checkpoint.py", "checkpoint", Role::kCheckpoints},
    {"autograd/graph.py", "_engine_run_backward", Role::kRunsBackward},
};

std::string_view raw_bytes(PyObject* text) {
  return {static_cast<const char*>(PyUnicode_DATA(text)),
          static_cast<std::size_t>(PyUnicode_GET_LENGTH(text) * PyUnicode_KIND(text))};
}

/// PyUnicode_AsUTF8 would write to the string.
std::string to_utf8(PyObject* text) {
  std::u32string letters;
  for (Py_ssize_t at = 0; at < std::min(PyUnicode_GET_LENGTH(text), kLongestName); ++at) {
    const Py_UCS4 letter = PyUnicode_READ_CHAR(text, at);
    letters += Py_UNICODE_IS_SURROGATE(letter) ? U'?' : letter;
  }
  return std::filesystem::path(letters).string();
}

/// Where the path goes on inside site-packages or dist-packages, or npos.
std::size_t start_of_package(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const std::size_t at = path.rfind(folder); at != path.npos) return at + folder.size();
  }
  return path.npos;
}

std::string describe_line(const Frame& frame, Role role) {
  const std::string path = to_utf8(frame.code->co_filename);
  const int line = PyCode_Addr2Line(frame.code, frame.offset);
  std::string text = path.substr(path.rfind('/') + 1) + ":" + std::to_string(std::max(line, 0)) +
                     " in " + to_utf8(frame.code->co_name);
  if (role == Role::kUser) return text;
  const std::size_t start = start_of_package(path);
  return text + " [" + path.substr(start, path.find_first_of("/.", start) - start) + "]";
}

}  // namespace

void Places::set_plumbing(std::vector<std::string> prefixes, std::string torch_folder) {
  plumbing_ = std::move(prefixes);
  torch_folder_ = std::move(torch_folder);
  codes_.clear();
}

void Places::name_module(const void* module, std::string_view name) {
  modules_[module] = intern(name, Role::kCallsModule);
}

Places::Reading Places::read(const Frame& frame) {
  Code& code = know(*frame.code);
  if (code.role == Role::kPlumbing) return {code.role, nullptr};
  if (code.role == Role::kCallsModule) {
    if (frame.first_argument == nullptr) return {Role::kPlumbing, nullptr};
    const auto named = modules_.find(frame.first_argument);
    if (named != modules_.end()) return {code.role, named->second};
    return {code.role, intern(Py_TYPE(frame.first_argument)->tp_name, code.role)};
  }
  auto known = code.by_offset.find(frame.offset);
  if (known == code.by_offset.end())
    known = code.by_offset.emplace(frame.offset, place_of(frame, code.role)).first;
  return {code.role, known->second};
}

const Place* Places::intern(std::string_view text, Role role) {
  auto& of_role = places_[role];
  if (const auto found = of_role.find(text); found != of_role.end()) return &found->second;
  if (place_count_ == kMostPlaces) return nullptr;
  ++place_count_;
  return &of_role.emplace(text, Place{std::string(text), role}).first->second;
}

Places::Code& Places::know(const PyCodeObject& code) {
  Code& known = codes_[&code];
  if (known.first_line != code.co_firstlineno || known.path != raw_bytes(code.co_filename) ||
      known.function != raw_bytes(code.co_name) || known.line_table != line_table_of(code)) {
    known = {std::string(raw_bytes(code.co_filename)), std::string(raw_bytes(code.co_name)),
             std::string(line_table_of(code)), code.co_firstlineno,
             role_of(to_utf8(code.co_filename), to_utf8(code.co_name))};
  }
  return known;
}

Role Places::role_of(std::string_view path, std::string_view function) const {
  if (!torch_folder_.empty() && path.starts_with(torch_folder_)) {
    for (const Landmark& each : kLandmarks) {
      if (path.substr(torch_folder_.size()) == each.file && function == each.function)
        return each.role;
    }
    return Role::kPlumbing;
  }
  const std::size_t package = start_of_package(path);
  const bool is_installed = package != path.npos;
  const auto covers = [&](const std::string& prefix) {
    return path.starts_with(prefix) && (!is_installed || prefix.size() > package);
  };
  // The compiler's default folder for the code that it writes has the user's name at its end.
  if (std::ranges::any_of(plumbing_, covers) || path.find("/torchinductor_") != path.npos)
    return Role::kPlumbing;
  return is_installed ? Role::kLibrary : Role::kUser;
}

const Place* Places::place_of(const Frame& frame, Role role) {
  if (role == Role::kUser || role == Role::kLibrary)
    return intern(describe_line(frame, role), role);
  if (role == Role::kStepsOptimizer) return intern(kOptimizerFrame, role);
  return role == Role::kCheckpoints ? intern(kCheckpointFrame, role) : nullptr;
}

}  // namespace snugfit::python
