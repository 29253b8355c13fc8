#include "client/bindings/hotspot/class_rows.h"

#include <algorithm>

namespace gcoffload::hotspot {

gco_status ClassRows::Refresh(const Classes& classes, Address klass, gco_heap* heap) {
  const auto [place, is_new] = known_.try_emplace(klass);
  Known& known = place->second;
  known.update = update_;
  const auto fields = classes.FieldsOf(klass);
  if (known.layout == classes.LayoutOf(klass) && known.kind == classes.KindOf(klass) &&
      std::ranges::equal(known.fields, fields)) {
    return GCO_OK;
  }
  // Copied before the row is made. If a class is still being built, the next update then differs.
  known.layout = classes.LayoutOf(klass);
  known.kind = classes.KindOf(klass);
  known.fields.assign(fields.begin(), fields.end());
  const gco_row_desc row = classes.RowOf(klass, runs_);
  if (!is_new) return gco_row_replace(heap, known.row, &row);
  if (const gco_status status = gco_row_add(heap, &row, &known.row); status != GCO_OK) {
    return status;
  }
  if (known.row >= class_of_row_.size()) class_of_row_.resize(known.row + 1);
  class_of_row_[known.row] = klass;
  return GCO_OK;
}

gco_status ClassRows::Update(const Classes& classes, gco_heap* heap) {
  ++update_;
  gco_status status = GCO_OK;
  classes.ForEach([&](Address klass) {
    if (!classes.HasKey(klass)) return;
    if (status == GCO_OK) status = Refresh(classes, klass, heap);
  });
  std::erase_if(known_, [&](const auto& entry) {
    const bool unloaded = entry.second.update != update_;
    if (unloaded && status == GCO_OK) status = gco_row_remove(heap, entry.second.row);
    return unloaded;
  });
  return status;
}

}  // namespace gcoffload::hotspot
