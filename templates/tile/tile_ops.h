// What can be done with a register tile besides `mma`: loads, stores, maps and row reductions.
// A softmax over the first n columns of an accumulator:
//
//   mask(s, -kInfinity, [&](int row, int column) { return column < n; });
//   s -= row_max(s);
//   map(s, [](float x, int row, int column) { return fast_exp2(x * kLog2E); });
//   s /= row_sum(s);
//
// Rows and columns are counted from the tile's own first element.
#pragma once

#include "tile/numeric.h"
#include "tile/register_tile.h"

namespace kdx {

constexpr float kInfinity = __builtin_huge_valf();

// A strided matrix in global or shared memory. Strides are in elements.
template <class T>
struct MatrixView {
  T* data;
  i64 row_stride, column_stride;
  i64 rows, columns;

  // The part that starts at this element. It is empty if that lies past an edge.
  KDX_DEVICE MatrixView from(i64 row, i64 column) const {
    return {at(row, column), row_stride, column_stride, rows - row, columns - column};
  }
  KDX_DEVICE MatrixView transposed() const {
    return {data, column_stride, row_stride, columns, rows};
  }
  KDX_DEVICE T* at(i64 row, i64 column) const {
    return data + row * row_stride + column * column_stride;
  }
  KDX_DEVICE bool has(i64 row, i64 column) const { return row < rows && column < columns; }
};

template <class T>
KDX_DEVICE MatrixView<T> matrix_view(T* data, i64 row_stride, i64 column_stride, i64 rows,
                                     i64 columns) {
  return {data, row_stride, column_stride, rows, columns};
}

namespace tile_detail {

template <class T>
T without_const(const T*);

// Rounds to nearest even. What needs no rounding does not pass through a float.
template <class To, class From>
KDX_DEVICE To convert(From x) {
  if constexpr (kSame<To, From> || (kSame<To, int32> && kSame<From, int8>)) {
    return x;
  } else {
    return narrow<To>(widen(x));
  }
}

// What a map's function sees of an element.
template <class Tile>
using ValueOf = Choose<kSame<typename Tile::Element, int32>, int32, SumOf<typename Tile::Element>>;

// A lane's elements from `first` on, as far as one access of at most 16 bytes can move them.
template <class Tile, class T>
struct Chunk {
  using Stored = decltype(without_const(static_cast<T*>(nullptr)));
  static constexpr int kSize = least<int>(power_of_two_in(Tile::kRun), elements_in<T>(16));
  static constexpr int kDown = !Tile::kRunsAlongRows, kAcross = Tile::kRunsAlongRows;
  using Elements = Pack<Stored, kSize>;

  MatrixView<T> rest;

  KDX_DEVICE Chunk(const MatrixView<T>& view, int first)
      : rest(view.from(Tile::row(lane_index(), first), Tile::column(lane_index(), first))) {}
  KDX_DEVICE bool has(int i) const { return rest.has(i * kDown, i * kAcross); }
  KDX_DEVICE T* at(int i) const { return rest.at(i * kDown, i * kAcross); }
  KDX_DEVICE bool is_vector() const {
    return (kAcross ? rest.column_stride : rest.row_stride) == 1 && has(kSize - 1) &&
           reinterpret_cast<u64>(rest.data) % Elements::kBytes == 0;
  }
};

}  // namespace tile_detail

// Fills a tile from the view's first rows and columns, converting to the tile's type. Elements
// past the view's edges are 0. Loads are vectors where K is contiguous and aligned.
template <class Tile, class T>
KDX_DEVICE void load(Tile& tile, const MatrixView<T>& view) {
  using Chunk = tile_detail::Chunk<Tile, T>;
#pragma unroll
  for (int first = 0; first < Tile::kCount; first += Chunk::kSize) {
    const Chunk chunk(view, first);
    typename Chunk::Elements elements;
    if (chunk.is_vector()) {
      elements = Chunk::Elements::load(chunk.at(0));
    } else {
#pragma unroll
      for (int i = 0; i < Chunk::kSize; ++i)
        elements.set(i, chunk.has(i) ? *chunk.at(i) : typename Chunk::Stored{});
    }
#pragma unroll
    for (int i = 0; i < Chunk::kSize; ++i)
      tile.set(first + i, tile_detail::convert<typename Tile::Element>(elements.get(i)));
  }
}

// Writes the part of a tile that lies inside the view, converting to the view's type. Between a
// store to shared memory and a load of it comes a block_barrier(), even within one wave.
template <class Tile, class T>
KDX_DEVICE void store(const MatrixView<T>& view, const Tile& tile) {
  using Chunk = tile_detail::Chunk<Tile, T>;
#pragma unroll
  for (int first = 0; first < Tile::kCount; first += Chunk::kSize) {
    const Chunk chunk(view, first);
    typename Chunk::Elements elements;
#pragma unroll
    for (int i = 0; i < Chunk::kSize; ++i)
      elements.set(i, tile_detail::convert<T>(tile.get(first + i)));
    if (chunk.is_vector()) {
      elements.store(chunk.at(0));
    } else {
#pragma unroll
      for (int i = 0; i < Chunk::kSize; ++i) {
        if (chunk.has(i)) *chunk.at(i) = elements.get(i);
      }
    }
  }
}

template <class Tile>
KDX_DEVICE void zero(Tile& tile) {
  tile = Tile{};
}

// Replaces each element with change(value, row, column). The value is a float, or an int in a tile
// of integers.
template <class Tile, class Change>
KDX_DEVICE void map(Tile& tile, Change change) {
  using tile_detail::convert;
  const Tile before = tile;
  const int lane = lane_index();
#pragma unroll
  for (int i = 0; i < Tile::kCount; ++i) {
    const auto value = convert<tile_detail::ValueOf<Tile>>(before.get(i));
    tile.set(i, convert<typename Tile::Element>(
                    change(value, Tile::row(lane, i), Tile::column(lane, i))));
  }
}

// Puts `fill` wherever keep(row, column) is false.
template <class Tile, class Keep>
KDX_DEVICE void mask(Tile& tile, tile_detail::ValueOf<Tile> fill, Keep keep) {
  map(tile, [&](auto value, int row, int column) { return keep(row, column) ? value : fill; });
}

// A value for each row of an Accumulator<T, M, any N>, held by every lane that has some of that
// row. It is a tile of M x 1, which `load`, `store`, `map` and `zip` take.
template <class T, int M, class Instruction = NativeMma<T>>
struct RowValues {
  using Mma = Instruction;
  using Element = SumOf<T>;
  static constexpr int kRun = 1, kCount = M / Mma::kM * Mma::kLaneRows;
  static constexpr bool kRunsAlongRows = true;

  Element values[kCount];

  KDX_DEVICE explicit RowValues(Element value = 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = value;
  }
  static KDX_DEVICE int row(int lane, int i) {
    return i / Mma::kLaneRows * Mma::kM +
           Mma::row(lane, i % Mma::kLaneRows * (Mma::kSums / Mma::kLaneRows));
  }
  static KDX_DEVICE int column(int, int) { return 0; }
  KDX_DEVICE Element get(int i) const { return values[i]; }
  KDX_DEVICE void set(int i, Element value) { values[i] = value; }

  // Which value goes with element i of an accumulator of N columns.
  template <int N>
  static KDX_DEVICE int index_of(int i) {
    return i / Mma::kSums / (N / Mma::kN) * Mma::kLaneRows +
           i % Mma::kSums / (Mma::kSums / Mma::kLaneRows);
  }
};

namespace tile_detail {

// What stands beside element i of a tile: that of a like tile, its row's value, or a number.
template <class Tile>
KDX_DEVICE auto beside(const Tile&, const Tile& other, int i) {
  return convert<ValueOf<Tile>>(other.get(i));
}
template <class T, int M, int N, class Mma>
KDX_DEVICE auto beside(const Accumulator<T, M, N, Mma>&, const RowValues<T, M, Mma>& rows, int i) {
  return rows.get(rows.template index_of<N>(i));
}
template <class Tile>
KDX_DEVICE auto beside(const Tile&, ValueOf<Tile> number, int) {
  return number;
}

}  // namespace tile_detail

// Replaces each element x with combine(x, y). `other` is a tile of the same type, a number or, for
// an accumulator, its RowValues.
template <class Tile, class Other, class Combine>
KDX_DEVICE void zip(Tile& tile, const Other& other, Combine combine) {
  using namespace tile_detail;
  Tile result;
#pragma unroll
  for (int i = 0; i < Tile::kCount; ++i) {
    result.set(i, convert<typename Tile::Element>(
                      combine(convert<ValueOf<Tile>>(tile.get(i)), beside(tile, other, i))));
  }
  tile = result;
}

#define KDX_TILE_OPERATOR(op)                                             \
  template <class Tile, class Other, bool = Tile::kRunsAlongRows>         \
  KDX_DEVICE void operator op(Tile& tile, const Other& other) {           \
    zip(tile, other, [](auto x, auto y) { return decltype(x)(x op y); }); \
  }
KDX_TILE_OPERATOR(+=)
KDX_TILE_OPERATOR(-=)
KDX_TILE_OPERATOR(*=)
KDX_TILE_OPERATOR(/=)
#undef KDX_TILE_OPERATOR

// Folds each row with an associative and commutative combine(x, y).
template <class T, int M, int N, class Mma, class Combine>
KDX_DEVICE RowValues<T, M, Mma> row_reduce(const Accumulator<T, M, N, Mma>& acc, Combine combine) {
  RowValues<T, M, Mma> rows;
#pragma unroll
  for (int i = 0; i < acc.kCount; ++i) {
    auto& value = rows.values[rows.template index_of<N>(i)];
    const bool is_first =
        i / Mma::kSums % acc.kRepeatsN == 0 && i % (Mma::kSums / Mma::kLaneRows) == 0;
    value = is_first ? acc.get(i) : combine(value, acc.get(i));
  }
#pragma unroll
  for (int bit = 1; bit < kWaveSize; bit *= 2) {
    if (!(Mma::kRowLaneBits & bit)) continue;
#pragma unroll
    for (int i = 0; i < rows.kCount; ++i) {
      const float other = shuffle_xor(bit_cast<float>(rows.values[i]), bit);
      rows.values[i] = combine(rows.values[i], bit_cast<SumOf<T>>(other));
    }
  }
  return rows;
}

// A NaN counts as larger than any number.
template <class Tile>
KDX_DEVICE auto row_max(const Tile& acc) {
  return row_reduce(acc, [](auto x, auto y) { return x < y || y != y ? y : x; });
}

template <class Tile>
KDX_DEVICE auto row_sum(const Tile& acc) {
  return row_reduce(acc, [](auto x, auto y) { return x + y; });
}

}  // namespace kdx
