#include "client/bindings/libgc/stopped_mark.h"

#include "client/bindings/common/counters.h"

namespace gcoffload::libgc {

bool StoppedMark::Trace() {
  if (gco_prepare(arena_space_.heap(), 0) != GCO_OK) return false;
  blocks_.AddHeaderMarksTo(gco_space_preset_marks(arena_space_.space()));
  return relay_.Trace();
}

bool StoppedMark::HandBack() {
  if (!relay_.HandBack()) return false;
  blocks_.AddToHeaders(arena_space_.marks());
  if (relay_.work_left() || marked_before_ != 0) marks_at_hand_back_ = blocks_.CountHeaderMarks();
  return true;
}

Reason StoppedMark::Mark() {
  MarkStack& stack = *layout_.stack;
  // libgc starts to mark by itself once uncollectable objects fill a quarter of its stack.
  if (blocks_.uncollectable_words() >= stack.capacity() / 4) {
    const uint64_t marks = blocks_.CountHeaderMarks();
    marked_before_ =
        marks - std::min(marks, blocks_.uncollectable_objects() + stack.entries().size());
  }
  const bool traced = Trace();
  // The marks are safe by now, so a daemon that fails in this last call has still done the work.
  const Reason reason = arena_space_.Release();
  if (traced && HandBack()) {
    gco_report report{sizeof report};
    gco_report_get(arena_space_.heap(), &report);
    marked_by_daemon_ = report.marked_objects;
    return kNoReason;
  }
  relay_.Abandon();
  if (relay_.out_of_memory()) return kOutOfMemory;
  return reason != kNoReason ? reason : kDaemonError;
}

bool StoppedMark::DaemonDidMost() const {
  return !marks_at_hand_back_ ||
         marked_by_daemon_ + *marks_at_hand_back_ >= marked_before_ + blocks_.CountHeaderMarks();
}

}  // namespace gcoffload::libgc
