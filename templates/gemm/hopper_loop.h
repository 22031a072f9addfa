// The Hopper main loop: two warps feed a ring of stages by TMA, and warpgroups drain it by wgmma.
#pragma once

#include "gemm/hopper_scales.h"
#include "tile/hopper.h"

namespace kdx::gemm {

// An operand's part of a stage: a slab for each 128 bytes of K. Along K, a slab is one 128-byte
// row a line. Otherwise it is a panel for each 64 lines, with one 128-byte row for each K.
// kSharers blocks of the cluster need the same tile; each loads a part of it for all.
template <class Operand>
struct StageTile {
  static constexpr int kSlabK = 128 / sizeof(typename Operand::Type);
  static constexpr int kSlabs = Operand::kDepth / kSlabK;
  static constexpr int kSlabBytes = Operand::kLines * 128, kBytes = kSlabs * kSlabBytes;
  static constexpr int kPanels = Operand::kAlongK ? 1 : Operand::kLines / 64;
  static constexpr int kPanelBytes = kSlabBytes / kPanels;

  // Along K, a tile may be narrower than the instance's.
  int lines = Operand::kLines;

  KDX_DEVICE int bytes() const { return lines * 128 * kSlabs; }
  KDX_DEVICE int box_rows() const {
    return u32(Operand::kAlongK ? lines : kPanelBytes / 128) / Operand::kSharers;
  }

  // Calls visit(offset in the tile, corner in the tensor) for each box that this block loads.
  template <class Visit>
  KDX_DEVICE void each_box(int line, int k_tile, int batch, u32 rank, Visit visit) const {
    const int first_row = Operand::kSharers > 1 ? rank * box_rows() : 0;
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int k = k_tile * Operand::kDepth + slab * kSlabK;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        visit(slab * lines * 128 + panel * kPanelBytes + first_row * 128,
              Operand::kAlongK ? BoxOrigin{k, line + first_row, batch}
                               : BoxOrigin{line + panel * 64, k + first_row, batch});
      }
    }
  }

  static KDX_DEVICE u64 descriptor(u32 tile, int line) {
    return matrix_descriptor(tile + line * 128, Operand::kAlongK ? 16 : kPanelBytes);
  }
  // What to add to a descriptor to move on by whole instructions.
  KDX_DEVICE u32 descriptor_step(int line, int k_step) const {
    return (k_step / 4 * lines + line) * 8 + k_step % 4 * (Operand::kAlongK ? 2 : 128);
  }
};

// Calls visit with the narrowest of the instance's instructions that is as wide as `lines`.
// Bisecting makes fewer jumps into cold code, but can cost a register or two.
template <class I, bool kBisect = false, int kLeast = I::kLeastWidth, int kMost = I::Mma::kWidth,
          class Visit>
KDX_DEVICE void with_instruction(int lines, Visit visit) {
  constexpr int kMiddle = kLeast + kBisect * (kMost - kLeast) / I::kWidthStep / 2 * I::kWidthStep;
  if constexpr (kLeast == kMost) {
    visit(typename I::template MmaOf<kMost>{});
  } else if (lines > kMiddle) {
    with_instruction<I, kBisect, kMiddle + I::kWidthStep, kMost>(lines, visit);
  } else {
    with_instruction<I, kBisect, kLeast, kMiddle>(lines, visit);
  }
}

// Shared memory: the stages, the epilogue's staging buffers, then the barriers.
template <class I>
struct Ring {
  using TileA = StageTile<typename I::A>;
  using TileB = StageTile<typename I::B>;
  static constexpr int kStageBytes = TileA::kBytes + TileB::kBytes;
  static constexpr int kStaging = I::kStages * kStageBytes, kBarriers = kStaging + I::kStagingBytes;
  static constexpr int kCluster = I::A::kSharers * I::B::kSharers;
  // In a wide cluster, a signal from every warp to every block would hold up the loads.
  static constexpr bool kWide = kCluster > 2;
  static constexpr int kGroupWarps = I::kWavesM * I::kWavesN * 4;
  static_assert(kBarriers + (2 * I::kStages + 2) * 8 <= I::kSharedBytes);

  u32 base;
  // Constants, unless the instance narrows: then more stages of a smaller tile fill the same bytes.
  TileA a;
  TileB b;
  u32 stages = I::kStages;
  u32 stage = 0, lap = 0;

  KDX_DEVICE u32 tile_a() const { return base + stage * (a.bytes() + b.bytes()); }
  KDX_DEVICE u32 tile_b() const { return tile_a() + a.bytes(); }
  KDX_DEVICE Barrier full(u32 which) const { return {base + kBarriers + which * 8}; }
  KDX_DEVICE Barrier empty(u32 which) const { return full(stages + which); }
  // Whose turn it is at the tensor cores, between two wave groups.
  KDX_DEVICE Barrier turn(u32 group) const { return full(2 * stages + group); }

  // `fillers` threads arrive for each stage, and `readers` as well as those that release it.
  KDX_DEVICE void initialize(u32 lane, u32 fillers, u32 readers = 0) const {
    if (lane < stages) {
      full(lane).initialize(fillers);
      empty(lane).initialize(kGroupWarps * kCluster / (kWide ? 4 : 1) + readers);
    }
    if (lane < 2) turn(lane).initialize(kGroupWarps);
    fence_barrier_init();
  }
  KDX_DEVICE void await_stage() const { full(stage).wait(lap); }
  KDX_DEVICE void advance() {
    if (++stage == stages) {
      stage = 0;
      lap ^= 1;
    }
  }
  KDX_DEVICE void skip(u32 k_tiles) {
    lap ^= (stage + k_tiles) / stages % 2;
    stage = (stage + k_tiles) % stages;
  }
  // The producer's last act. A signal that reaches a block which has left is a fault, and a barrier
  // that orders no memory can overtake one. So each block stays until it has had all of its own.
  KDX_DEVICE void await_releases() {
#pragma unroll 1
    for (u32 i = 0; i < stages * (kCluster > 1); ++i, advance()) empty(stage).wait(lap ^ 1);
  }
  // Other blocks of the cluster write into this one's stage, so all of them are told. A wgmma ends
  // for its whole warpgroup, so in a wide cluster the four warps share out the telling.
  KDX_DEVICE void release(u32 which, u32 lane) const {
    if constexpr (kCluster == 1) {
      if (lane == 0) empty(which).arrive();
    } else {
      const u32 peer = kWide ? lane * 4 + thread_index() / 32 % 4 : lane;
      if (peer < kCluster) empty(which).arrive_remote(peer);
    }
  }
};

// Where an operand's tiles come from. TMA is slow to make up lines past an edge, and they reach no
// result. So where `lines` is the operand's own extent, they are not loaded: `edge_map` has a box
// as tall as what is left.
struct Source {
  const TensorMap *map, *edge_map;
  int first_line, batch, lines;

  static KDX_DEVICE Source whole_boxes(const TensorMap& map, int first_line, int batch) {
    return {&map, &map, first_line, batch, 0x7fffffff};
  }
};

// One operand's loads for one work item.
template <class Operand>
class TileFeed {
  using Tile = StageTile<Operand>;

 public:
  // This block is number `rank` among those in `ranks`, which share the tile.
  KDX_DEVICE TileFeed(StageTile<Operand> tile, const Source& source, int line, u32 rank, u16 ranks)
      : tile_(tile),
        line_(source.first_line + line),
        batch_(source.batch),
        rank_(rank),
        ranks_(ranks) {
    const int left = most(least(source.lines - line, tile.lines), 0);
    const int own = left - (Operand::kSharers > 1 ? rank * tile.box_rows() : 0);
    map_ = Operand::kAlongK && own < tile.box_rows() ? source.edge_map : source.map;
    panels_ = Operand::kAlongK ? own > 0 : ceil_div(left, 64);
    bytes = (Operand::kAlongK ? left * 128 : panels_ * Tile::kPanelBytes) * Tile::kSlabs;
  }

  KDX_DEVICE void load(u32 tile, int k_tile, Barrier full) const {
    tile_.each_box(line_, k_tile, batch_, rank_, [&](u32 offset, BoxOrigin at) {
      if (int(Operand::kAlongK ? 0 : offset % Tile::kSlabBytes / Tile::kPanelBytes) < panels_)
        tma_load<Operand::kSharers>(tile + offset, *map_, at, full, ranks_);
    });
  }

  // What a stage receives, from all blocks that share the tile.
  u32 bytes;

 private:
  Tile tile_;
  const TensorMap* map_;
  int line_, batch_, panels_;
  u32 rank_;
  u16 ranks_;
};

// The producers' side of one work item. Issuing a load takes about as long as a small tile's
// multiplies, so A and B have a warp each.
template <class I>
struct Feeder {
  static constexpr u32 kWarps = 2;
  Source a, b;
  u32 rank;

  KDX_DEVICE void feed(Ring<I>& ring, const Work& work, bool feeds_b) const {
    // Ranks go down the cluster's columns.
    constexpr u32 kDown = I::B::kSharers, kColumn = (1 << kDown) - 1;
    constexpr u32 kRow = ((1 << Ring<I>::kCluster) - 1) / kColumn;
    const u32 row = rank % kDown, column = rank / kDown;
    if (feeds_b) {
      fill(ring, work, TileFeed(ring.b, b, work.column, row, kColumn << column * kDown),
           ring.a.bytes());
    } else {
      fill(ring, work, TileFeed(ring.a, a, work.row, column, kRow << row), 0);
    }
  }

 private:
  // The whole warp runs the loop, which lets its values stay in the uniform registers that TMA
  // reads.
  template <class Operand>
  static KDX_DEVICE void fill(Ring<I>& ring, const Work& work, const TileFeed<Operand>& feed,
                              u32 offset) {
#pragma unroll 1
    for (int i = 0; i < work.k_tiles; ++i, ring.advance()) {
      const Barrier full = ring.full(ring.stage);
      ring.empty(ring.stage).wait(ring.lap ^ 1);
      if (elect_one()) {
        full.arrive_expect_tx(feed.bytes);
        feed.load(ring.tile_a() + offset, work.first_k_tile + i, full);
      }
    }
  }
};

// A warpgroup's share of the tile. wgmma multiplies 64 lines of X by up to 256 lines of Y. X is A
// unless the operands are swapped, which lets a small M be as narrow as 8.
template <class I>
struct WarpgroupTile {
  using TileX = StageTile<Choose<I::kSwapped, typename I::B, typename I::A>>;
  using TileY = StageTile<Choose<I::kSwapped, typename I::A, typename I::B>>;
  static constexpr int kRows = I::A::kLines / I::kWavesM, kColumns = I::B::kLines / I::kWavesN;
  static constexpr int kLinesX = I::kSwapped ? kColumns : kRows,
                       kLinesY = I::kSwapped ? kRows : kColumns;
  static constexpr int kRepeatsX = kLinesX / 64, kSums = kLinesY / 2;
  // A piece is the sums of one instruction.
  static constexpr int kPiece = I::Mma::kWidth / 2, kPieces = kRepeatsX * kSums / kPiece;

  // sums[i][e] is at line_x(i, e) and line_y(e) of the block's tile.
  typename I::Sum sums[kRepeatsX][kSums];
  u32 lane, warp, first_x, first_y;
  // Of its lines of Y, those that belong to the tile.
  int width = kLinesY;

  KDX_DEVICE WarpgroupTile(u32 warp_in_group) : lane(thread_index() % 32), warp(warp_in_group % 4) {
    const u32 row = warp_in_group / 4 / I::kWavesN * kRows,
              column = warp_in_group / 4 % I::kWavesN * kColumns;
    first_x = I::kSwapped ? column : row;
    first_y = I::kSwapped ? row : column;
  }

  KDX_DEVICE int line_x(int i, int e) const {
    return first_x + i * 64 + warp * 16 + lane / 4 + e / 2 % 2 * 8;
  }
  KDX_DEVICE int line_y(int e) const { return first_y + e / 4 * 8 + lane % 4 * 2 + e % 2; }
  KDX_DEVICE int row(int i, int e) const { return I::kSwapped ? line_y(e) : line_x(i, e); }
  KDX_DEVICE int column(int i, int e) const { return I::kSwapped ? line_x(i, e) : line_y(e); }

  // The rows and columns of the block's tile that are its own and lie within C.
  KDX_DEVICE int rows(const Arguments& args, const Work& work) const {
    return I::kNarrows && I::kSwapped ? least(args.m - work.row, width) : args.m - work.row;
  }
  KDX_DEVICE int columns(const Arguments& args, const Work& work) const {
    return I::kNarrows && !I::kSwapped ? least(args.n - work.column, width) : args.n - work.column;
  }

  KDX_DEVICE void clear() {
#pragma unroll
    for (int i = 0; i < kRepeatsX * kSums; ++i) sums[i / kSums][i % kSums] = 0;
  }
  KDX_DEVICE void pin() {
#pragma unroll
    for (int i = 0; i < kRepeatsX; ++i) pin_registers(sums[i]);
  }

  // `issued` is called once the last multiply is queued, before it has finished.
  template <class Issued>
  KDX_DEVICE void multiply(Ring<I>& ring, const Arguments& args, const Work& work, Issued issued) {
    clear();
    if (work.row + int(I::kSwapped ? first_y : first_x) >= args.m) {
      pass_over(ring, work.k_tiles);
      issued();
    } else if constexpr (I::kPromotes) {
      multiply_promoting(ring, args, work);
      issued();
    } else if constexpr (I::kNarrows) {
      with_instruction<I, /*kBisect=*/true>(width, [&](auto mma) {
        multiply_in_place<decltype(mma), mma.kWidth>(ring, work.k_tiles, issued);
      });
    } else {
      multiply_in_place(ring, work.k_tiles, issued);
    }
  }

  // For the first kLines lines of Y.
  template <class Mma = typename I::Mma, int kLines = kLinesY, class Stages, class Issued>
  KDX_DEVICE void multiply_in_place(Stages& ring, int k_tiles, Issued issued) {
    pin();
    u32 previous = 0;
#pragma unroll 1
    for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
      const u64 x = descriptor_x(ring), y = descriptor_y(ring);
      ring.await_stage();
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < TileX::kSlabs * 4; ++step) {
#pragma unroll
        for (int i = 0; i < kRepeatsX; ++i) {
#pragma unroll
          for (int line = 0; line < kLines; line += Mma::kWidth) {
            Mma::multiply(sums[i] + line / 2, x + TileX{}.descriptor_step(i * 64, step),
                          y + TileY{lines_y(ring)}.descriptor_step(line, step));
          }
        }
      }
      wgmma_commit();
      // This stage's multiplies stay in flight while the stage before is handed back.
      wgmma_wait<1>();
      if (tile > 0) ring.release(previous, lane);
      previous = ring.stage;
    }
    issued();
    wgmma_wait<0>();
    pin();
    if (k_tiles > 0) ring.release(previous, lane);
  }

  // Queues one instruction's sums over one slab, from fragment i of X and that line of Y on.
  template <class Mma, int N>
  KDX_DEVICE void start_slab(typename Mma::Sum (&partial)[N], const Ring<I>& ring, int slab, int i,
                             int line) const {
    const auto x_at = [&](int step) {
      return descriptor_x(ring) + TileX{}.descriptor_step(i * 64, slab * 4 + step);
    };
    const auto y_at = [&](int step) {
      return descriptor_y(ring) + TileY{}.descriptor_step(line, slab * 4 + step);
    };
    pin_registers(partial);
    wgmma_fence();
    Mma::template multiply<0>(partial, x_at(0), y_at(0));
#pragma unroll
    for (int step = 1; step < 4; ++step) Mma::multiply(partial, x_at(step), y_at(step));
    wgmma_commit();
  }

 private:
  KDX_DEVICE int lines_y(const Ring<I>& ring) const {
    return I::kSwapped ? ring.a.lines : ring.b.lines;
  }
  KDX_DEVICE u64 descriptor_x(const Ring<I>& ring) const {
    return TileX::descriptor(I::kSwapped ? ring.tile_b() : ring.tile_a(), first_x);
  }
  KDX_DEVICE u64 descriptor_y(const Ring<I>& ring) const {
    return TileY::descriptor(I::kSwapped ? ring.tile_a() : ring.tile_b(), first_y);
  }

  // A warpgroup whose rows all lie past M leaves the tensor cores to the other.
  KDX_DEVICE void pass_over(Ring<I>& ring, int k_tiles) const {
#pragma unroll 1
    for (int tile = 0; tile < k_tiles; ++tile, ring.advance()) {
      ring.await_stage();
      // No warp may still be looking at a stage that another has released for it.
      if constexpr (Ring<I>::kWide) named_barrier<128>(2 + thread_index() / 128);
      __syncwarp();
      ring.release(ring.stage, lane);
    }
  }

  // The tensor cores keep too few bits of an fp8 sum to run on, and block scales change every 128
  // of K. So each piece is summed apart, and then added in f32.
  KDX_DEVICE void multiply_promoting(Ring<I>& ring, const Arguments& args, const Work& work) {
    static_assert(TileX::kSlabK == kScaleBlock);
    if (work.k_tiles == 0) return;
    typename I::Mma::Sum partial[kPiece] = {};
    const BlockScales<I, WarpgroupTile> source(args, work, *this);
    auto next = source.load(0);
#pragma unroll 1
    for (int tile = 0; tile < work.k_tiles; ++tile, ring.advance()) {
      const auto scales = next;
      ring.await_stage();
#pragma unroll
      for (int p = 0; p < TileX::kSlabs * kPieces; ++p) {
        const int slab = p / kPieces, piece = p % kPieces, i = piece * kPiece / kSums,
                  first = piece * kPiece % kSums;
        start_slab<typename I::Mma>(partial, ring, slab, i, first * 2);
        // A tile ahead, and behind a multiply, which hide the wait.
        if (p == 0) next = source.load(tile + 1);
        wgmma_wait<0>();
        pin_registers(partial);
        if (p + 1 == TileX::kSlabs * kPieces) ring.release(ring.stage, lane);
#pragma unroll
        for (int e = 0; e < kPiece; ++e)
          sums[i][first + e] += float(partial[e]) * scales.at(slab, piece, e);
      }
    }
  }
};

}  // namespace kdx::gemm
