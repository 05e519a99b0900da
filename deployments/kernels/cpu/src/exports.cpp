// The C interface that library.py loads. Built once for each instruction set.
#include <exception>

#include "bert.h"
#include "decoder.h"
#include "packing.h"
#include "sampling.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

using namespace rayloom;

namespace {

// Threads and working memory. One caller at a time.
struct Context {
  explicit Context(int threads) : pool(threads), decoder(pool), bert(pool), weights(threads) {}
  ThreadPool pool;
  Decoder decoder;
  Bert bert;
  std::vector<Scratch> weights;
};

// Exceptions must not cross into Python. Only allocations and failed collectives throw here.
template <class Body>
bool succeeds(Body body) {
  try {
    body();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

EXPORT int32_t rayloom_lanes() { return kLanes; }

EXPORT void* rayloom_open(int32_t threads) {
  Context* context = nullptr;
  succeeds([&] { context = new Context(threads); });
  return context;
}

EXPORT void rayloom_close(void* context) { delete static_cast<Context*>(context); }

EXPORT void rayloom_use_threads(void* context, int32_t threads) {
  static_cast<Context*>(context)->pool.use(threads);
}

EXPORT void rayloom_pack(void* context, const WeightRow* rows, const Matrix* matrix) {
  ThreadPool& pool = static_cast<Context*>(context)->pool;
  void* packed = const_cast<char*>(matrix->weights);
  if (matrix->type == kFloat32) {
    pack_panels<1>(rows, matrix->panels, matrix->inputs, static_cast<uint32_t*>(packed), pool);
  } else if (matrix->type == kBFloat16Pairs) {
    pack_panels<2>(rows, matrix->panels, matrix->inputs, static_cast<uint16_t*>(packed), pool);
  } else {
    pack_panels<1>(rows, matrix->panels, matrix->inputs, static_cast<uint16_t*>(packed), pool);
  }
}

EXPORT void rayloom_pack_quantized(void* context, const QuantizedPanels* source,
                                   const Matrix* matrix) {
  pack_quantized(*source, *matrix, static_cast<Context*>(context)->pool);
}

EXPORT bool rayloom_forward(void* opaque, const Program* program, const Batch* batch) {
  Context& context = *static_cast<Context*>(opaque);
  const bool succeeded = succeeds([&] { context.decoder.forward(*program, *batch); });
  context.pool.rest();
  return succeeded;
}

EXPORT bool rayloom_encode(void* opaque, const BertBatch* batch) {
  Context& context = *static_cast<Context*>(opaque);
  const bool succeeded = succeeds([&] { context.bert.forward(*batch); });
  context.pool.rest();
  return succeeded;
}

// Makes the system give memory to some ranges of addresses, and leaves their contents as they are.
// `bounds` holds the start and the end of each.
EXPORT void rayloom_touch(void* context, char* const* bounds, int32_t ranges) {
  constexpr int kSmallestPage = 4096;
  static_cast<Context*>(context)->pool.run(ranges, [&](int range, int) {
    for (volatile char* at = bounds[2 * range]; at < bounds[2 * range + 1]; at += kSmallestPage) {
      __atomic_fetch_or(at, 0, __ATOMIC_RELAXED);
    }
  });
}

EXPORT bool rayloom_sample(void* opaque, const Sampling* step) {
  Context& context = *static_cast<Context*>(opaque);
  const int count = round_up(step->vocabulary, kDrawChunk);
  return succeeds([&] {
    for (Scratch& scratch : context.weights) scratch.reserve(2 * count);
    context.pool.run(step->count, [&](int task, int thread) {
      step->tokens[task] = sample_token(*step, step->draws[task], context.weights[thread].data());
    });
    context.pool.rest();
  });
}
