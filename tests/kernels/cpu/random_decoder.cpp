// Runs a small random decoder on the kernels and prints its logits and draws, for test_neon.py.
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
    const int half = paired ? column % 2 : column / kLanes, lane = paired ? column / 2 : column % kLanes;
    for (int input = 0; input < inputs; input++) {
      const float value = random_weight();
      const uint32_t bits = load<uint32_t>(&value);
      const size_t start = (size_t(output / kPanel) * inputs + input) * kPanel;
      uint16_t* shorts = reinterpret_cast<uint16_t*>(packed) + start;
      if (type == kBFloat16) shorts[2 * lane + half] = bits >> 16;
      if (type == kFloat16) shorts[half * kLanes + lane] = (bits >> 16 & 0x8000) | ((bits >> 13 & 0x3ffff) - (112 << 10));
      if (type == kFloat32) reinterpret_cast<float*>(packed)[start + half * kLanes + lane] = value;
    }
  }
  return {packed, nullptr, outputs / kPanel, inputs, type};
}

Matrix random_int8_matrix(int outputs, int inputs) {
  const Matrix shape{nullptr, nullptr, outputs / kPanel, inputs, kInt8};
  char* packed = allocate<char>(shape.panels * panel_bytes(shape));
  for (int output = 0; output < outputs; output++) {
    const int column = output % kPanel;
    for (int input = 0; input < inputs; input++) {
      char* group = packed + output / kPanel * panel_bytes(shape) + input / kGroupInputs * kGroupBytes;
      group[input % kGroupInputs / 2 * kPairBytes + 2 * column + input % 2] = char(generator() % 255 - 127);
      uint16_t* scales = reinterpret_cast<uint16_t*>(group + kGroupInputs * kPanel);
      scales[2 * (column % kLanes) + column / kLanes] = 0x3b00 + generator() % 128;  // 2^-9 and up
    }
  }
  return {packed, nullptr, shape.panels, inputs, kInt8};
}

}  // namespace

int main() {
  constexpr int kRows = 75, kHidden = 64, kVocabulary = 96;
  const Layer layer{random_matrix(256, kHidden, kBFloat16), random_matrix(kHidden, 128, kFloat16),
                    random_matrix(192, kHidden, kBFloat16, true), random_matrix(kHidden, 96, kFloat32),
                    random_vector(kHidden, 1), random_vector(kHidden, 1), random_vector(32, 1), random_vector(32, 1),
                    40, 1};
  Layer layers[] = {layer, layer};
  layers[1].down = random_int8_matrix(kHidden, 96);
  const Matrix head = random_int8_matrix(kVocabulary, kHidden);
  const Model model{head, head, layers, random_vector(kHidden, 1), random_vector(16, 0.3f), allocate<float>(1 << 15),
                    5, 2, kHidden, 96, 4, 2, 32, 1e-5f, 0.17f, 1};
  int32_t tokens[kRows], rows[kRows], row_starts[] = {0, kRows}, block_starts[] = {0, 5}, blocks[] = {4, 2, 0, 1, 3};
  for (int row = 0; row < kRows; row++) tokens[row] = generator() % kVocabulary, rows[row] = row;
  const Batch batch{tokens, rows, row_starts, block_starts, blocks, rows, allocate<float>(kRows * kVocabulary),
                    kRows, 1, kRows};

  void* context = rayloom_open(3);
  if (!rayloom_forward(context, &model, &batch)) return 1;
  for (int row = 0; row < kRows; row++) {
    const Draw draw{row / double(kRows), 0.9f, 0.8f, 0.01f, 20, row};
    int32_t token;
    if (!rayloom_draw(context, batch.logits, kVocabulary, kVocabulary, &draw, 1, &token)) return 1;
    std::printf("%d %a %a\n", token, batch.logits[row * kVocabulary], batch.logits[(row + 1) * kVocabulary - 1]);
  }
  rayloom_close(context);
}
