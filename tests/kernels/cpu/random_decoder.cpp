// Runs a random program with every operation, and prints its logits and draws, for test_neon.py.
#include <cstdio>
#include <deque>
#include <random>

#include "exports.cpp"

namespace {

std::mt19937 generator;
std::deque<std::vector<uint32_t>> memory;

// Has few enough bits to be exact in every weight type, and is never zero.
float random_weight() { return (int(generator() % 128) * 2 - 127) / 512.f; }

template <class Item>
Item* allocate(size_t count) {
  return reinterpret_cast<Item*>(memory.emplace_back(count).data());
}

const float* random_vector(int count, float around) {
  float* values = allocate<float>(count);
  for (int i = 0; i < count; i++) values[i] = around + random_weight();
  return values;
}

// With `paired`, outputs alternate between gate and up.
Matrix random_matrix(int outputs, int inputs, WeightType type, bool paired = false) {
  char* packed = allocate<char>(size_t(outputs) * inputs);
  for (int output = 0; output < outputs; output++) {
    const int column = output % kPanel;
    const int half = paired ? column % 2 : column / kLanes,
              lane = paired ? column / 2 : column % kLanes;
    for (int input = 0; input < inputs; input++) {
      const float value = random_weight();
      const uint32_t bits = load<uint32_t>(&value);
      const size_t start = (size_t(output / kPanel) * inputs + input) * kPanel;
      uint16_t* shorts = reinterpret_cast<uint16_t*>(packed) + start;
      if (type == kBFloat16) shorts[2 * lane + half] = bits >> 16;
      if (type == kBFloat16Pairs) {
        shorts[2 * (half * kLanes + lane) - input % 2 * (kPanel - 1)] = bits >> 16;
      }
      if (type == kFloat16)
        shorts[half * kLanes + lane] =
            (bits >> 16 & 0x8000) | ((bits >> 13 & 0x3ffff) - (112 << 10));
      if (type == kFloat32) reinterpret_cast<float*>(packed)[start + half * kLanes + lane] = value;
    }
  }
  return {packed, nullptr, outputs / kPanel, inputs, outputs, type};
}

// The integer types get offsets. Its scales are float16, and its groups have 48 inputs.
Matrix random_quantized_matrix(int outputs, int inputs, WeightType type) {
  Matrix matrix{nullptr, nullptr, outputs / kPanel, inputs, outputs, type, 48, 2, type < kFp4};
  matrix.weights = allocate<char>(matrix.panels * panel_bytes(matrix));
  std::vector<uint8_t> codes(outputs * inputs);
  for (uint8_t& code : codes) code = generator() % (1 << code_bits(type));
  // The scales are from 1 to 2 times a power of two that keeps the weights under a half.
  const int power = type == kFp8 ? -10 : -1 - code_bits(type);
  std::vector<uint16_t> scales(outputs * divide_up(inputs, matrix.group));
  for (uint16_t& scale : scales) scale = (15 + power) << 10 | generator() % 1024;
  const char* factors = reinterpret_cast<const char*>(scales.data());
  ThreadPool pool(1);
  pack_quantized({codes.data(), factors, factors, 0, matrix.panels}, matrix, pool);
  return matrix;
}

constexpr int kRows = 75, kBlocks = 5, kHidden = 64, kVocabulary = 96;

template <class Item>
const Item* keep(std::initializer_list<Item> items) {
  Item* kept = allocate<Item>(items.size() * sizeof(Item));
  std::copy(items.begin(), items.end(), kept);
  return kept;
}

Columns part(Columns whole, int start, int width) { return {whole.start + start, width}; }

ThinMatrix random_thin_matrix(int outputs, int inputs) {
  float* packed = allocate<float>(outputs * inputs);
  for (int output = 0; output < outputs; output++) {
    for (int input = 0; input < inputs; input++) {
      packed[(output / kLanes * inputs + input) * kLanes + output % kLanes] = random_weight();
    }
  }
  return {reinterpret_cast<const char*>(packed), 0, inputs, 0, outputs, kFloat32};
}

// Gives every result new columns.
struct Builder {
  std::vector<Operation> operations;
  std::vector<Update> adapter;
  int columns = 0;

  // Gives the adapter a pair of rank 6 for one more operation, and returns that operation's site.
  int adapt(int outputs, int inputs) {
    const ThinMatrix down = random_thin_matrix(kStripe, inputs);
    const float* scales = random_vector(kStripe, 1);
    adapter.push_back({down, scales, keep({random_thin_matrix(outputs, 6)}), 1});
    return int(adapter.size()) - 1;
  }

  template <class Details>
  Columns add(OperationKind kind, int width, Details details) {
    details.output = {columns, width};
    columns += round_up(width, kStripe);
    operations.push_back({keep({details}), kind});
    return details.output;
  }

  Columns project(Columns source, int outputs, WeightType type) {
    const Matrix matrix = is_quantized(type) ? random_quantized_matrix(outputs, source.width, type)
                                             : random_matrix(outputs, source.width, type);
    const int site = adapt(outputs, source.width);
    return add(kProject, outputs, Project{matrix, {kIdentity, 0, 0}, source, {}, false, site});
  }

  // Adds an update to the residual stream, and normalises the sum.
  Columns merge(Columns hidden, Columns update) {
    const Columns sum = add(kAdd, kHidden, Add{hidden, update, {}, 0.9f});
    return add(kNormalise, kHidden, Normalise{{random_vector(kHidden, 1), 1e-5f}, sum, {}, 32});
  }
};

Columns attention(Builder& build, Columns hidden, int window, bool latent) {
  const int value_dim = latent ? 16 : 32;
  const auto* cache =
      keep({KeyValueCache{allocate<float>(1 << 14), 2, 32, value_dim, window, latent}});
  const Columns rotations =
      build.add(kRotations, 16, Rotations{random_vector(8, 0.3f), nullptr, {}, 1});
  const Columns all = build.project(hidden, 256, kBFloat16);
  const Columns queries = build.add(kJoin, 128, Join{part(all, 0, 64), part(all, 64, 64), {}, 4});
  const Columns values = latent ? Columns{} : part(all, 192, 64);
  const Norm norm{random_vector(32, 1), 1e-5f};
  const PrepareHeads prepare{cache,  norm,      norm, {},   queries, part(all, 128, 64),
                             values, rotations, {},   0.2f, 16};
  const Columns heads = build.add(kPrepareHeads, 128, prepare);
  const Columns mixed =
      build.add(kAttend, 4 * value_dim, Attend{cache, random_vector(4, 0), heads, {}, 0.17f});
  const int half = mixed.width / 2;
  const Matrix* matrices =
      keep({random_matrix(32, half, kFloat16), random_matrix(32, half, kFloat16)});
  return build.add(kProjectHeads, kHidden, ProjectHeads{matrices, mixed, {}, 2});
}

Columns experts(Builder& build, Columns hidden, bool sigmoid, Activation activation) {
  constexpr int kExperts = 8;
  Matrix* ups = allocate<Matrix>(kExperts * sizeof(Matrix));
  Matrix* downs = allocate<Matrix>(kExperts * sizeof(Matrix));
  for (int expert = 0; expert < kExperts; expert++) {
    ups[expert] = random_matrix(64, kHidden, kBFloat16, true);
    downs[expert] = random_quantized_matrix(kHidden, 32, kInt8);
  }
  const Routing routing{
      random_vector(kExperts, 0), random_vector(kExperts, 1), sigmoid, 2, true, 4, 2};
  const Columns logits = part(build.project(hidden, 16, kFloat32), 0, kExperts);
  return build.add(kMixExperts, kHidden,
                   MixExperts{ups, downs, routing, activation, hidden, logits, {}, true});
}

const State* new_state(int floats) { return keep({State{allocate<float>(2 * floats), floats}}); }

Columns recurrence(Builder& build, Columns hidden, bool delta_rule) {
  const Columns all = build.project(hidden, 192, kBFloat16Pairs);
  const Convolve convolve{new_state(3 * 96),
                          random_vector(4 * 96, 0),
                          random_vector(96, 0),
                          part(all, 0, 96),
                          {},
                          4,
                          true};
  const Columns inputs = build.add(kConvolve, 96, convolve);
  const Columns strengths = delta_rule ? part(all, 162, 2) : Columns{};
  const Scan scan{new_state(16 * 64),
                  random_vector(2, 0),
                  random_vector(2, -1),
                  random_vector(2, 1),
                  part(inputs, 0, 16),
                  part(inputs, 16, 16),
                  part(inputs, 32, 64),
                  part(all, 160, 2),
                  strengths,
                  {},
                  1,
                  0,
                  100};
  const Columns mixed = build.add(kScan, 64, scan);
  return build.add(kActivate, 64, Activate{{kGeluTanh, 0, 0}, part(all, 96, 64), mixed});
}

}  // namespace

int main() {
  Builder build;
  const Matrix head = random_quantized_matrix(kVocabulary, kHidden, kInt5);
  const Embed embed{head, {}, 3, false, build.adapt(kHidden, kVocabulary)};
  Columns hidden = build.add(kEmbed, kHidden, embed);
  for (const bool variant : {false, true}) {
    const Activation activation =
        variant ? Activation{kClampedSilu, 1.7f, 1} : Activation{kSilu, 0, 0};
    hidden = build.merge(hidden, attention(build, hidden, variant ? 0 : 40, variant));
    hidden = build.merge(hidden, experts(build, hidden, variant, activation));
    hidden = build.merge(hidden, recurrence(build, hidden, variant));
  }
  for (const WeightType type : {kInt4, kInt6, kFp4, kFp8}) {
    hidden = build.merge(hidden, build.project(hidden, kHidden, type));
  }
  const Logits last{head, hidden, 9, build.adapt(kVocabulary, kHidden)};
  build.operations.push_back({keep({last}), kLogits});
  const Program program{build.operations.data(), int32_t(build.operations.size()), build.columns};

  int32_t tokens[kRows], rows[kRows], snapshots[kRows], blocks[kBlocks] = {4, 2, 0, 1, 3};
  for (int row = 0; row < kRows; row++) {
    tokens[row] = generator() % kVocabulary;
    rows[row] = row;
    snapshots[row] = row == 31 ? 1 : kNoSlot;
  }
  const Chunk chunk{0, kRows, 0, 0, kNoSlot, 0};
  float* logits = allocate<float>(kRows * kVocabulary);
  const Update* adapter = build.adapter.data();
  const Batch batch{&chunk,  tokens,  rows,   rows,  rows, snapshots, blocks, rows,
                    nullptr, nullptr, logits, kRows, 1,    kRows,     0,      &adapter};

  void* context = rayloom_open(3);
  if (!rayloom_forward(context, &program, &batch)) return 1;
  const Settings settings{0.9, 0.8, 0.01, 20, 1.2, 0.3, 0.1, 0};
  // It allows the first and the last token, whose logits are printed.
  std::vector<uint8_t> mask(divide_up(kVocabulary, 8), 0xb5);
  mask.back() = 0xff;
  std::vector<Entry> entries(kVocabulary, Entry{0, kInPrompt, 0.5f});
  int32_t size = 1;
  for (int row = 0; row < kRows; row++) {
    const Draw draw{row / double(kRows), row, 0, row, row % 2 - 1};
    int32_t token;
    const Sampling step{logits, &draw,  mask.data(), &settings,   entries.data(),
                        &size,  &token, kVocabulary, kVocabulary, 1};
    if (!rayloom_sample(context, &step)) return 1;
    std::printf("%d %a %a\n", token, logits[row * kVocabulary],
                logits[(row + 1) * kVocabulary - 1]);
  }
  rayloom_close(context);
}
