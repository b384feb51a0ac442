/* embed.cpp, in C. */

#include <snugfit/onnxruntime.h>
#include <stdio.h>
#include <stdlib.h>

enum { kTokens = 256, kMostSentences = 128 };

static const OrtApi* ort;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
  exit(1);
}

static void embed(OrtSession* session, const OrtMemoryInfo* host, int sentences) {
  static int64_t ones[kMostSentences * kTokens];
  for (int token = 0; token < sentences * kTokens; ++token) ones[token] = 1;
  const int64_t shape[] = {sentences, kTokens};
  OrtValue* view = NULL;
  check(ort->CreateTensorWithDataAsOrtValue(host, ones, sizeof ones, shape, 2,
                                            ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &view));
  const char* const inputs[] = {"input_ids", "attention_mask", "token_type_ids"};
  const char* const output = "last_hidden_state";
  const OrtValue* const values[] = {view, view, view};
  OrtValue* result = NULL;
  OrtStatus* const failure = ort->Run(session, NULL, inputs, values, 3, &output, 1, &result);
  if (failure == NULL) {
    void* numbers = NULL;
    check(ort->GetTensorMutableData(result, &numbers));
    printf("%d sentences: %.6f\n", sentences, *(const float*)numbers);
  } else {
    printf("%d sentences: %s\n", sentences, ort->GetErrorMessage(failure));
  }
  ort->ReleaseStatus(failure);
  ort->ReleaseValue(result);
  ort->ReleaseValue(view);
}

int main(int count, char** words) {
  if (count != 2) return fprintf(stderr, "usage: %s MODEL.onnx\n", words[0]), 2;
  ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  snugfit_allocator* pool = NULL;
  if (snugfit_allocator_create("device=host,limit=256MiB", NULL, &pool) != SNUGFIT_OK)
    return fprintf(stderr, "%s\n", snugfit_last_error()), 1;

  snugfit_ort_allocator adaptor;
  OrtEnv* environment = NULL;
  OrtSessionOptions* options = NULL;
  OrtSession* session = NULL;
  check(snugfit_ort_allocator_init(&adaptor, ort, pool));
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "embed", &environment));
  check(ort->RegisterAllocator(environment, &adaptor.base));
  check(ort->CreateSessionOptions(&options));
  check(snugfit_ort_configure_session(ort, options));
  check(ort->CreateSession(environment, words[1], options, &session));

  const OrtMemoryInfo* const host = adaptor.base.Info(&adaptor.base);
  embed(session, host, 2);
  embed(session, host, kMostSentences);
  embed(session, host, 2);

  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(environment);
  snugfit_ort_allocator_release(&adaptor, ort);
  snugfit_allocator_destroy(pool);
  return 0;
}
