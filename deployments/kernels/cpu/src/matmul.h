// Cuts matrix products into tiles, and spreads them over the threads.
#pragma once

#include <algorithm>
#include <vector>

#include "bfloat16.h"
#include "fp8.h"
#include "integers.h"
#include "thread_pool.h"

namespace rayloom {

constexpr int kBlockRows = 96;  // Rows whose activations stay in L2 while the weights pass by.

inline size_t panel_bytes(const Matrix& matrix) {
  if (is_quantized(matrix.type)) return quantized_panel_bytes(matrix);
  return size_t(bytes_per_input(matrix.type)) * matrix.inputs;
}

// The start of part `index` when `total` is cut into `parts` nearly equal ones.
constexpr int even_cut(int total, int parts, int index) {
  return int(int64_t(total) * index / parts);
}

// Some rows of the activations, times one matrix.
struct Product {
  const Matrix* matrix;
  int first_row, rows;
  int input_column, output_column;
};

class Matmul {
 public:
  explicit Matmul(ThreadPool& pool) : pool_(pool) {}

  // Computes products whose matrices have one shape and type. Products that share a row must have
  // float32, float16 or bfloat16 weights, as other types need their own copy of the activations.
  // Calls finish(product, row, panel, first, second) with each panel's two vectors of outputs.
  template <class Finish>
  void operator()(const Activations& x, const Product* products, int count, const Finish& finish) {
    const Matrix& shape = *products->matrix;
    if (has_integer_codes(shape.type)) convert(x, products, count, integers_);
    if (shape.type == kFp8) convert(x, products, count, ordered_);
    if (shape.type == kBFloat16Pairs) convert(x, products, count, rounded_);
    cut_into_blocks(products, count);
    const int tasks = tasks_a_block(shape);
    pool_.run(int(blocks_.size()) * tasks, [&](int task, int) {
      const Product& block = blocks_[task / tasks];
      const int first = even_cut(shape.panels, tasks, task % tasks);
      const int panels = even_cut(shape.panels, tasks, task % tasks + 1) - first;
      const int parts = divide_up(panels, panels_a_tile(shape, block.rows));
      for (int part = 0; part < parts; part++) {
        const int start = even_cut(panels, parts, part);
        multiply_panels(x, block, first + start, even_cut(panels, parts, part + 1) - start, finish);
      }
    });
  }

 private:
  template <class Rows>
  void convert(const Activations& x, const Product* products, int count, Rows& rows) {
    rows.resize(x.rows(), *products->matrix);
    product_of_row_.assign(x.rows(), nullptr);
    for (const Product* product = products; product < products + count; product++) {
      std::fill_n(&product_of_row_[product->first_row], product->rows, product);
    }
    pool_.each_row(x.rows(), [&](int row) {
      const Product* product = product_of_row_[row];
      if (product) rows.fill(x, row, product->input_column, *product->matrix);
    });
  }

  // Every thread gets as many tasks as the others, each with about one tile's worth of panels.
  int tasks_a_block(const Matrix& shape) const {
    int fewest_rows = kBlockRows;
    for (const Product& block : blocks_) fewest_rows = std::min(fewest_rows, block.rows);
    const int tasks = divide_up(shape.panels, panels_a_tile(shape, fewest_rows));
    return std::min(shape.panels, round_up(tasks, pool_.active()));
  }

  static int panels_a_tile(const Matrix& matrix, int block_rows) {
    return most_panels_for(std::min(block_rows, tile_rows_for(matrix.type)));
  }

  void cut_into_blocks(const Product* products, int count) {
    blocks_.clear();
    for (const Product* product = products; product < products + count; product++) {
      const int parts = divide_up(product->rows, kBlockRows);
      for (int part = 0; part < parts; part++) {
        Product& block = blocks_.emplace_back(*product);
        const int start = even_cut(product->rows, parts, part);
        block.first_row += start;
        block.rows = even_cut(product->rows, parts, part + 1) - start;
      }
    }
  }

  // A block of more rows than one tile holds has one panel, or two if they are float32.
  template <class Finish>
  void multiply_panels(const Activations& x, const Product& block, int first_panel, int panels,
                       const Finish& finish) const {
    Floats sums[2 * kBlockRows][2];
    multiply_block(x, block, first_panel, panels, sums);
    const float* bias = block.matrix->bias;
    Floats(*next)[2] = sums;
    for (int panel = first_panel; panel < first_panel + panels; panel++) {
      for (int row = block.first_row; row < block.first_row + block.rows; row++, next++) {
        if (bias) {
          (*next)[0] += load(bias + panel * kPanel);
          (*next)[1] += load(bias + panel * kPanel + kLanes);
        }
        finish(block, row, panel, (*next)[0], (*next)[1]);
      }
    }
  }

  // `sums` is [panel][row].
  void multiply_block(const Activations& x, const Product& block, int first_panel, int panels,
                      Floats (*sums)[2]) const {
    const Matrix& matrix = *block.matrix;
    // Integer codes are read a whole group at a time, so their prefetches must run further ahead.
    const int streaming_distance = has_integer_codes(matrix.type) ? 8192 : 4096;
    const int bytes = int(panel_bytes(matrix));
    const int tiles = divide_up(block.rows, tile_rows_for(matrix.type));
    const char* weights = matrix.weights + size_t(first_panel) * bytes;
    // One tile streams its own panels. Several share the work of fetching the next panels.
    const int distance = tiles == 1 ? streaming_distance / panels : bytes * panels;
    if (has_integer_codes(matrix.type)) {
      multiply_integers(
          {matrix, weights, distance, panels, integers_, block.first_row, block.rows, sums});
      return;
    }
    const int prefetches_a_tile =
        matrix.inputs / (matrix.type == kFp8 ? kStripe : kInputsPerPrefetch);
    Lookahead ahead{weights + distance, divide_up(bytes, prefetches_a_tile * tiles)};
    for (int tile = 0; tile < tiles; tile++) {
      const int start = even_cut(block.rows, tiles, tile);
      const int rows = even_cut(block.rows, tiles, tile + 1) - start;
      multiply(x, block.first_row + start, rows, panels, block, weights, ahead, sums + start);
      ahead.next += size_t(ahead.stride) * prefetches_a_tile;
    }
  }

  void multiply(const Activations& x, int start, int rows, int panels, const Product& block,
                const char* weights, Lookahead ahead, Floats (*sums)[2]) const {
    with_constant<kTileRows>(rows, [&](auto row_count) {
      constexpr int kRows = decltype(row_count)::value;
      with_constant<most_panels_for(kRows)>(panels, [&](auto panel_count) {
        multiply<kRows, decltype(panel_count)::value>(x, start, block, weights, ahead, sums);
      });
    });
  }

  template <int Rows, int Panels>
  ALWAYS_INLINE void multiply(const Activations& x, int start, const Product& block,
                              const char* weights, Lookahead ahead, Floats (*sums)[2]) const {
    const Matrix& matrix = *block.matrix;
    with_float_type(matrix.type, [&](auto type) {
      constexpr WeightType kType = decltype(type)::value;
      if constexpr (Rows <= tile_rows_for(kType)) {
        multiply_tile<kType, Rows, Panels>(weights, matrix.inputs, x.at(start, block.input_column),
                                           x.stride(), ahead, sums, block.rows);
      }
    });
    if (matrix.type == kBFloat16Pairs) {
      fastest_pairs_tile<Rows, Panels>()(weights, matrix.inputs, rounded_.row(start),
                                         rounded_.stride(), ahead, sums);
    }
    if (matrix.type == kFp8) {
      multiply_fp8_tile<Rows, Panels>(weights, matrix, ordered_.values.at(start, 0),
                                      ordered_.values.stride(), ahead, sums);
    }
  }

  ThreadPool& pool_;
  IntegerRows integers_;
  OrderedRows ordered_;
  RoundedRows rounded_;
  std::vector<const Product*> product_of_row_;
  std::vector<Product> blocks_;
};

// Reads one weight back from its panel. This lets tied embeddings share the output matrix.
inline float weight_at(const Matrix& matrix, int output, int input) {
  const int column = output % kPanel;
  const char* panel = matrix.weights + output / kPanel * panel_bytes(matrix);
  if (matrix.type == kFp8) return fp8_weight(matrix, panel, column, input);
  if (has_integer_codes(matrix.type)) return integer_weight(matrix, panel, column, input);
  if (matrix.type == kBFloat16Pairs) return paired_weight(panel, column, input);
  Floats pair[2] = {};
  with_float_type(matrix.type, [&](auto type) {
    widen<decltype(type)::value>(panel + size_t(input) * bytes_per_input(type), pair[0], pair[1]);
  });
  return pair[column / kLanes][column % kLanes];
}

}  // namespace rayloom
