// Runs a BERT-like model, such as all-MiniLM-L6-v2, on a pool of 256 MiB. A batch that is too large
// is refused with an explanation, and the session goes on.

#include <cstdint>
#include <cstdio>
#include <snugfit/onnxruntime.hpp>
#include <snugfit/snugfit.hpp>
#include <vector>

namespace {

float embed(Ort::Session& session, std::int64_t sentences) {
  const char* const inputs[] = {"input_ids", "attention_mask", "token_type_ids"};
  const char* const output = "last_hidden_state";
  const std::int64_t shape[] = {sentences, 256};
  std::vector<std::int64_t> ones(static_cast<std::size_t>(shape[0] * shape[1]), 1);
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto view = [&] {
    return Ort::Value::CreateTensor(host, ones.data(), ones.size(), shape, 2);
  };
  const Ort::Value values[] = {view(), view(), view()};
  return *session.Run(Ort::RunOptions(), inputs, values, 3, &output, 1)[0].GetTensorData<float>();
}

}  // namespace

int main(int count, char** words) try {
  if (count != 2) return std::fprintf(stderr, "usage: %s MODEL.onnx\n", words[0]), 2;
  const auto pool = snugfit::open_allocator("device=host,limit=256MiB").value().top;
  snugfit::OrtAllocatorAdaptor adaptor(pool);
  Ort::Env environment(ORT_LOGGING_LEVEL_FATAL);
  Ort::ThrowOnError(Ort::GetApi().RegisterAllocator(environment, &adaptor));
  Ort::SessionOptions options;
  snugfit::OrtAllocatorAdaptor::configure_session(options);
  Ort::Session session(environment, words[1], options);

  for (const int sentences : {2, 128, 2}) {
    try {
      std::printf("%d sentences: %.6f\n", sentences, embed(session, sentences));
    } catch (const Ort::Exception& error) {
      std::printf("%d sentences: %s\n", sentences, error.what());
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
