// A two-stream pipeline: one stream uploads images while the other convolves them, and the host
// runs ahead of both. Each launch picks im2col or the direct loop from its scratch limit. Try it
// with SNUGFIT_CONF=guard=on.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <snugfit/snugfit.hpp>
#include <vector>

namespace {

constexpr int kChannels = 4;
constexpr int kFilters = 8;
constexpr int kWindow = 3;
constexpr int kTaps = kChannels * kWindow * kWindow;
constexpr std::size_t kScratchLimit = 512 * snugfit::kKiB;

template <typename T>
T or_exit(snugfit::Result<T> result) {
  if (!result) {
    std::fprintf(stderr, "%s\n", result.error().message());
    std::_Exit(1);
  }
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

/// A square image, and the positions of a window that stays inside it.
struct Shape {
  int side;

  int input_count() const { return kChannels * side * side; }
  int out_side() const { return side - kWindow + 1; }
  int positions() const { return out_side() * out_side(); }
  int input_index(int tap, int position) const {
    const int row = position / out_side() + tap / kWindow % kWindow;
    const int column = position % out_side() + tap % kWindow;
    return (tap / (kWindow * kWindow) * side + row) * side + column;
  }
};

struct Operands {
  Shape shape;
  const float* input;
  const float* filters;
  float* output;
};

void direct_loop(const Operands& op) {
  for (int filter = 0; filter < kFilters; ++filter) {
    for (int position = 0; position < op.shape.positions(); ++position) {
      float sum = 0;
      for (int tap = 0; tap < kTaps; ++tap) {
        sum += op.filters[filter * kTaps + tap] * op.input[op.shape.input_index(tap, position)];
      }
      op.output[filter * op.shape.positions() + position] = sum;
    }
  }
}

/// Unrolls the windows into `columns`, which makes the convolution one matrix product.
void im2col(const Operands& op, float* columns) {
  const int positions = op.shape.positions();
  for (int cell = 0; cell < kTaps * positions; ++cell) {
    columns[cell] = op.input[op.shape.input_index(cell / positions, cell % positions)];
  }
  std::fill_n(op.output, kFilters * positions, 0.0F);
  for (int weight = 0; weight < kFilters * kTaps; ++weight) {
    float* const sums = op.output + weight / kTaps * positions;
    const float* const row = columns + weight % kTaps * positions;
    for (int position = 0; position < positions; ++position) {
      sums[position] += op.filters[weight] * row[position];
    }
  }
}

/// What a kernel library would offer. Returns whether it chose im2col.
bool launch_convolution(snugfit::HostDevice& device, const snugfit::Stream& stream,
                        snugfit::ScratchAllocator& scratch, const Operands& op) {
  const int cells = kTaps * op.shape.positions();
  if (cells * sizeof(float) <= scratch.limit_bytes().value_or(SIZE_MAX)) {
    if (const auto workspace = scratch.allocate<float>(cells, {.tag = snugfit::Tag("im2col")})) {
      or_exit(device.enqueue(stream.native(), [op, at = workspace->data()] { im2col(op, at); }));
      return true;
    }
  }
  or_exit(device.enqueue(stream.native(), [op] { direct_loop(op); }));
  return false;
}

/// The textbook loops, which share no indexing with the kernels.
std::vector<float> reference(int side, const std::vector<float>& image,
                             const std::vector<float>& filters) {
  std::vector<float> output;
  for (int filter = 0; filter < kFilters; ++filter) {
    for (int y = 0; y + kWindow <= side; ++y) {
      for (int x = 0; x + kWindow <= side; ++x) {
        const float* weight = &filters[filter * kTaps];
        float& sum = output.emplace_back();
        for (int channel = 0; channel < kChannels; ++channel) {
          for (int row = y; row < y + kWindow; ++row) {
            const float* const pixels = &image[(channel * side + row) * side + x];
            for (int column = 0; column < kWindow; ++column) sum += *weight++ * pixels[column];
          }
        }
      }
    }
  }
  return output;
}

/// Small whole numbers, so that sums are exact in any order.
std::vector<float> random_values(int count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 9) - 4;
  return values;
}

struct Job {
  Shape shape;
  std::vector<float> image;
  std::vector<float> result;
};

}  // namespace

int main() {
  using snugfit::CopyKind;
  const auto device = or_exit(snugfit::HostDevice::create());
  const snugfit::AllocatorStack stack = or_exit(snugfit::open_allocator("limit=64MiB", device));
  const snugfit::Stream upload = or_exit(snugfit::Stream::create(device));
  const snugfit::Stream compute = or_exit(snugfit::Stream::create(device));
  snugfit::AllocatorAdapter on_upload(stack.top, upload);
  snugfit::AllocatorAdapter on_compute(stack.top, compute);

  // Gives a buffer that the compute stream may read, and that is not reused until it has.
  const auto send = [&](const std::vector<float>& values) {
    auto buffer = or_exit(on_upload.allocate_array<float>(0, std::ssize(values)));
    or_exit(device->copy(buffer.data(), values.data(), buffer.size_bytes(), CopyKind::kHostToDevice,
                         upload.native()));
    or_exit(compute.wait_for(upload));
    or_exit(buffer.record_use(compute));
    return buffer;
  };

  std::mt19937 random(1);
  const std::vector<float> weights = random_values(kFilters * kTaps, random);
  const snugfit::OwningDeviceMemory filters = send(weights);
  std::vector<Job> jobs(24);
  snugfit::OneTimeScratchAllocator scratch(on_compute, 0, kScratchLimit);
  int unrolled = 0;
  for (Job& job : jobs) {
    job.shape = {16 + static_cast<int>(random() % 80)};
    job.image = random_values(job.shape.input_count(), random);
    job.result.resize(static_cast<std::size_t>(kFilters) * job.shape.positions());

    const auto input = send(job.image);
    const auto output = or_exit(on_compute.allocate_array<float>(0, std::ssize(job.result)));
    unrolled += launch_convolution(
        *device, compute, scratch,
        {job.shape, input.data<float>(), filters.data<float>(), output.data<float>()});
    or_exit(scratch.reset());  // The kernel may not have started yet.
    or_exit(device->copy(job.result.data(), output.data(), output.size_bytes(),
                         CopyKind::kDeviceToHost, compute.native()));
  }  // The input and output are freed here, with their work still queued.
  or_exit(compute.synchronize());

  const auto right = std::count_if(jobs.begin(), jobs.end(), [&](const Job& job) {
    return job.result == reference(job.shape.side, job.image, weights);
  });
  std::printf("%td of %zu images equal the reference; %d used im2col; at most %s was live\n", right,
              jobs.size(), unrolled,
              snugfit::format_bytes(stack.top->stats().peak_live_bytes).c_str());
  const bool undamaged = !stack.guard || or_exit(stack.guard->check()).empty();
  return right == std::ssize(jobs) && undamaged ? 0 : 1;
}
