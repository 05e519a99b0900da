// LoRA: what each row's adapter adds to the outputs of a matrix product.
//
// A loop over the threads works out the changes of all rows, and the product then adds them to
// its sums. Each result is two chains of multiply-adds, over the even and the odd inputs in order,
// so it depends neither on the other rows nor on the vector width.
#pragma once

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "matmul.h"

namespace rayloom {

// One of an adapter's matrices, as [vector of outputs][pair of inputs][2 * kLanes]. A panel would
// be half empty at the usual ranks. Mirrored in abi.py and filled by adapters.py.
struct ThinMatrix {
  const char* weights;
  int32_t first_input, inputs;    // Both are even. With no inputs, the outputs are zeros.
  int32_t first_output, outputs;  // Both are multiples of kStripe.
  WeightType type;

  // One of `parts` nearly equal runs of the outputs, which may be empty.
  ThinMatrix part(int index, int parts) const {
    const int start = even_cut(outputs / kStripe, parts, index) * kStripe;
    const int end = even_cut(outputs / kStripe, parts, index + 1) * kStripe;
    const size_t skipped = size_t(start / kLanes) * (inputs / 2) * bytes_per_input(type);
    return {weights + skipped, first_input, inputs, first_output + start, end - start, type};
  }
};

// An adapter's change to one operation. An adapter is an array of these, by the operation's `site`.
struct Update {
  ThinMatrix down;        // All the operation's pairs together. Empty if the adapter has none.
  const float* scales;    // For each output of `down`.
  const ThinMatrix* ups;  // From outputs of `down`. Together they give each output exactly once.
  int32_t up_count;
};

// The update of one operation, or null if there is no adapter or it leaves the operation alone.
inline const Update* update_at(const Update* adapter, int site) {
  return adapter && adapter[site].up_count ? adapter + site : nullptr;
}

// Calls finish(row, output, sums) for each vector of outputs. x(row, input) gives a pair of inputs.
template <WeightType Type, int Rows, class Input, class Finish>
ALWAYS_INLINE void multiply_thin(const ThinMatrix& matrix, Input x, Finish finish) {
  constexpr int kStreamingDistance = 4096;
  constexpr int kPairBytes = bytes_per_input(Type);
  const char* packed = matrix.weights;
  const int end_input = matrix.first_input + matrix.inputs;
  const int end_output = matrix.first_output + matrix.outputs;
  for (int output = matrix.first_output; output < end_output; output += kLanes) {
    Floats sums[Rows][2];
    UNROLL for (int row = 0; row < Rows; row++) sums[row][0] = sums[row][1] = splat(0);
    for (int input = matrix.first_input; input < end_input; input += 2) {
      UNROLL for (int offset = 0; offset < kPairBytes; offset += 64) {
        __builtin_prefetch(packed + kStreamingDistance + offset, 0, 2);
      }
      Floats even, odd;
      widen<Type>(packed, even, odd);
      packed += kPairBytes;
      UNROLL for (int row = 0; row < Rows; row++) {
        const auto [first, second] = x(row, input);
        sums[row][0] = fma(splat(first), even, sums[row][0]);
        sums[row][1] = fma(splat(second), odd, sums[row][1]);
      }
    }
    UNROLL for (int row = 0; row < Rows; row++) finish(row, output, sums[row][0] + sums[row][1]);
  }
}

inline float thin_weight(const ThinMatrix& matrix, int output, int input) {
  const size_t pair = size_t(output / kLanes) * (matrix.inputs / 2) + input / 2;
  Floats weights[2] = {};
  with_float_type(matrix.type, [&](auto type) {
    const char* packed = matrix.weights + pair * bytes_per_input(type);
    widen<decltype(type)::value>(packed, weights[0], weights[1]);
  });
  return weights[input % 2][output % kLanes];
}

// Calls finish(0, column, change) for each vector of a token's embedding. Here `down` has an input
// for each token, so the product with it is only a look-up.
template <class Finish>
void change_embedding(const Update& update, int token, Finish finish) {
  auto narrow = [&](int i) { return thin_weight(update.down, i, token) * update.scales[i]; };
  auto x = [&](int, int input) { return std::pair(narrow(input), narrow(input + 1)); };
  for (const ThinMatrix* up = update.ups; up < update.ups + update.up_count; up++) {
    with_float_type(up->type,
                    [&](auto type) { multiply_thin<decltype(type)::value, 1>(*up, x, finish); });
  }
}

// Works out the changes to one product at a time, for rows that each have their own adapter.
class AdapterChanges {
 public:
  explicit AdapterChanges(ThreadPool& pool) : pool_(pool) {}

  // Groups the rows by adapter, so that an adapter's weights are read once for several rows.
  template <class Row>
  void plan(const std::vector<Row>& rows) {
    order_.clear();
    tiles_.clear();
    for (int row = 0; row < int(rows.size()); row++) {
      if (rows[row].adapter) order_.push_back(row);
    }
    std::stable_sort(order_.begin(), order_.end(), [&](int first, int second) {
      return std::less<>()(rows[first].adapter, rows[second].adapter);
    });
    for (const int& row : order_) {
      const Update* adapter = rows[row].adapter;
      if (tiles_.empty() || tiles_.back().adapter != adapter || tiles_.back().count == kRows) {
        tiles_.push_back({adapter, &row, 0});
      }
      tiles_.back().count++;
    }
  }

  // Returns false, at no cost, if no row's adapter changes the operation at this site.
  bool compute(int site, const Activations& x, const Product& product) {
    const Matrix& matrix = *product.matrix;
    int widest_down = 0;
    for (const Tile& tile : tiles_) {
      widest_down = std::max(widest_down, tile.adapter[site].down.outputs);
    }
    if (!widest_down) return false;
    narrow_.resize(x.rows(), widest_down);
    changes_.resize(x.rows(), matrix.outputs);

    // A second loop pays only for a large product that has too few tiles for the threads.
    const bool is_large = int64_t(widest_down) * (matrix.inputs + matrix.outputs) >= kLargeProduct;
    const int parts = is_large ? divide_up(pool_.active(), int(tiles_.size())) : 1;
    auto go_down = [&](const Tile& tile, int part) {
      const Update& update = tile.adapter[site];
      multiply(update.down.part(part, parts), tile, x, product.input_column, update.scales,
               narrow_);
    };
    auto go_up = [&](const Tile& tile, int part) {
      const Update& update = tile.adapter[site];
      for (const ThinMatrix* up = update.ups; up < update.ups + update.up_count; up++) {
        multiply(up->part(part, parts), tile, narrow_, 0, nullptr, changes_);
      }
    };
    const int tasks = int(tiles_.size()) * parts;
    pool_.run(tasks, [&](int task, int) {
      go_down(tiles_[task / parts], task % parts);
      if (parts == 1) go_up(tiles_[task], 0);
    });
    if (parts > 1) {
      pool_.run(tasks, [&](int task, int) { go_up(tiles_[task / parts], task % parts); });
    }
    return true;
  }

  // A vector of the changes, for a row that has an update at the site that was computed last.
  Floats at(int row, int output) const { return load(changes_.at(row, output)); }

 private:
  static constexpr int kRows = 6;  // Each takes two vector registers and a general one.
  static constexpr int kLargeProduct = 1 << 18;  // In weights.

  struct Tile {
    const Update* adapter;
    const int* rows;
    int count;
  };

  static void multiply(const ThinMatrix& matrix, const Tile& tile, const Activations& from,
                       int first_column, const float* scales, const Activations& to) {
    with_constant<kRows>(tile.count, [&](auto count) {
      with_float_type(matrix.type, [&](auto type) {
        multiply<decltype(type)::value, decltype(count)::value>(matrix, tile.rows, from,
                                                                first_column, scales, to);
      });
    });
  }

  template <WeightType Type, int Rows>
  static void multiply(const ThinMatrix& matrix, const int* rows, const Activations& from,
                       int first_column, const float* scales, const Activations& to) {
    size_t offsets[Rows];
    UNROLL for (int row = 0; row < Rows; row++) offsets[row] = size_t(rows[row]) * kStripe;
    auto x = [&](int row, int input) {
      const float* pair = from.at(0, first_column + input) + offsets[row];
      return std::pair(pair[0], pair[1]);
    };
    auto finish = [&](int row, int output, Floats sums) {
      store(to.at(0, output) + offsets[row], scales ? sums * load(scales + output) : sums);
    };
    multiply_thin<Type, Rows>(matrix, x, finish);
  }

  ThreadPool& pool_;
  std::vector<int> order_;
  std::vector<Tile> tiles_;
  Activations narrow_;  // The rows times `down`.
  Activations changes_;
};

}  // namespace rayloom
