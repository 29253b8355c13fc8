// One space's tables: copied, checked and compiled. They are indexed as if all of the space were
// committed, but only the parts for its committed chunks are ever written.
#pragma once

#include "kernels/cycle/job_control.h"
#include "kernels/model/heap_view.h"
#include "shm/heap_image.h"
#include "shm/page_vector.h"
#include "shm/sparse_array.h"

namespace gcoffload {

class SpaceTables {
 public:
  // `types` has the heap's encodings and block classes. Leaves `image` with these tables' blocks.
  Status Compile(const HeapView& types, const JobControl& control, SpaceImage& image,
                 SpaceView& space);

 private:
  struct BlockRun {
    uint64_t first;
    uint64_t count;
  };

  Status CopyBlocks(const JobControl& control, SpaceImage& image);
  Status CompileSpans(const HeapView& types, const format::Space& description,
                      const SpaceView& space, BlockRun run, const JobControl& control);
  Status CompileBounds(const SpaceView& space, BlockRun run, const JobControl& control);
  Status CodeInterior(uint64_t first_block, uint64_t last_block);

  PageVector<Stretch> stretches_;
  PageVector<BlockRun> written_;
  SparseArray<format::Block> blocks_;
  SparseArray<uint32_t> codes_;
};

}  // namespace gcoffload
