// Brings the tiles of a walk into shared memory, ahead of their use.
#pragma once

#include "arch/arch.hpp"
#include "tile/read_ahead.hpp"
#include "tile/staging.hpp"

namespace rocm_fa::tile {

// The tiles of one tensor, in the walk's order. source(staging, first) has a `Staging` load the one
// at row `first`. Loads through registers run a tile ahead. A direct copy starts when it is due.
template <class Staging, class Source>
class Feed {
  using Tile = typename Staging::Destination;
  Staging staging_;
  Source source_;

 public:
  FA_DEVICE Feed(Source source, int first) : source_(source) { refill(first); }

  // Puts the tile at row `first` in its place, where it is complete after the next barrier, and
  // starts to load the one at row `next`.
  FA_DEVICE void deliver(Tile& tile, int first, int next) {
    store(tile, first);
    refill(next);
  }

  // The two halves of `deliver`, for a schedule that puts other work between them.
  FA_DEVICE void store(Tile& tile, int first) {
    if constexpr (Staging::kDirect) {
      typename Staging::Copier copier{tile};
      source_(copier, first);
    } else {
      staging_.store(tile);
    }
  }
  FA_DEVICE void refill(int next) {
    if constexpr (!Staging::kDirect) source_(staging_, next);
  }

  // The next tile to store, while it is in registers.
  FA_DEVICE void for_each_patch(auto visit) {
    static_assert(!Staging::kDirect);
    staging_.for_each_patch(visit);
  }

  FA_DEVICE Staging& staging() { return staging_; }

  // As `refill`, where the tile to load is known to be whole.
  FA_DEVICE void refill_whole() {
    if constexpr (!Staging::kDirect) source_.load_whole(staging_);
  }
};

// The source of a feed whose rows lie evenly. Since its tiles are consecutive, it can step from one
// buffer descriptor to the next, which is cheaper than working each one out.
template <class Element, int TileRows>
class EvenRows {
  Rows rows_;
  int dim_;
  int end_;
  int last_tile_;
  char* next_;
  int last_bytes_;

 public:
  // `begin` is a multiple of the tile.
  FA_DEVICE EvenRows(Rows rows, int dim, int begin, int end)
      : rows_(rows),
        dim_(dim),
        end_(end),
        last_tile_((end - 1) & -TileRows),
        next_(rows.data + 1ULL * unsigned(begin) * unsigned(rows.stride)),
        last_bytes_(begin < end ? span_of<Element>(end - last_tile_, rows.stride, dim) : 0) {
    static_assert((TileRows & (TileRows - 1)) == 0);
  }

  template <class Staging>
  FA_DEVICE void operator()(Staging& staging, int first) {
    if constexpr (requires { typename Staging::Destination; }) {
      const int whole = span_of<Element>(TileRows, rows_.stride, dim_);
      load_next(staging, first < last_tile_ ? whole : first == last_tile_ ? last_bytes_ : 0);
    } else {
      staging.load(rows_, dim_, first, end_);  // a Copier, which needs no descriptor
    }
  }

  FA_DEVICE void load_whole(auto& staging) {
    load_next(staging, span_of<Element>(TileRows, rows_.stride, dim_));
  }

 private:
  FA_DEVICE void load_next(auto& staging, int bytes) {
    const unsigned stride = rows_.stride;
    staging.load({next_, bytes}, stride, dim_);
    next_ += TileRows * stride;
  }
};

// Direct copies have no registers to wait in, so they need a second buffer.
inline constexpr int kBuffers = arch::kCopiesDirectly ? 2 : 1;

// Calls use(buffer, tile) for each tile of a walk (attention/walk.hpp), once it is in the buffer.
// pairs(buffer, visit) calls visit(feed, place) for each tensor's place in the buffer.
//
// With one buffer, open(buffer) may start to read it, and its result is then a third argument of
// `use`. Those reads are under way while the next tile's loads are being addressed.
template <class Buffer, class Walk, class Pairs, class Use, class Open = NoWork>
FA_DEVICE void stream(Buffer (&buffers)[kBuffers], const Walk& walk, Pairs pairs, Use use,
                      Open open = {}) {
  static_assert(kBuffers == 1 || __is_same(Open, NoWork));
  if constexpr (kBuffers == 1) {
    for (auto at = walk.begin(); walk.has(at); at = walk.after(at)) {
      arch::barrier();  // every wave has finished reading the previous tile
      pairs(buffers[0], [&](auto& feed, auto& place) { feed.store(place, walk[at].first); });
      arch::barrier();  // the tile is complete
      const auto refill = [&](auto& feed, auto&) { feed.refill(walk[walk.after(at)].first); };
      if constexpr (__is_same(Open, NoWork)) {
        pairs(buffers[0], refill);
        use(buffers[0], walk[at]);
      } else {
        const auto opening = open(buffers[0]);
        pairs(buffers[0], refill);
        use(buffers[0], walk[at], opening);
        // Compiler: a wave that skips the tile still has those reads in flight, and LLVM drops the
        // barrier's own wait for them at the head of a loop.
        arch::finish_shared_accesses();
      }
    }
  } else {
    const auto deliver = [&](Buffer& buffer, auto at) {
      pairs(buffer, [&](auto& feed, auto& place) {
        feed.deliver(place, walk[at].first, walk[walk.after(at)].first);
      });
    };
    if (!walk.has(walk.begin())) return;
    arch::barrier();  // every wave has finished with any earlier walk
    deliver(buffers[0], walk.begin());
    int turn = 0;
    for (auto at = walk.begin(); walk.has(at); at = walk.after(at), turn ^= 1) {
      arch::barrier();  // this tile is complete, and every wave has finished reading the previous
      if (walk.has(walk.after(at))) deliver(buffers[turn ^ 1], walk.after(at));
      use(buffers[turn], walk[at]);
    }
  }
}

}  // namespace rocm_fa::tile
