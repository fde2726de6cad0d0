// The load that lets attention read K or V from a paged cache, which lesson 19 teaches.
#pragma once

#include "descriptor.h"

namespace course {

// y[b, h, t] = pool[table[b][t / page size], h, t % page size], for t below lengths[b].
//   pool     (pages, Hkv, page size, D), where the page size is a power of 2
//   table    int32 (B, 1, pages for each sequence, 1)
//   lengths  int32 (B, 1, 1, 1)
//   y        virtual: (B, Hkv, capacity, D) for V, and that with its last two transposed for K
// cuDNN cannot check the table's entries.
inline Descriptor pagedCacheLoad(const Descriptor& pool, const Descriptor& table,
                                 const Descriptor& lengths, const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC, pool);
  operation.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC, table);
  operation.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC, lengths);
  operation.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_YDESC, y);
  operation.finalize();
  return operation;
}

}  // namespace course
