// One stop-the-world mark in the daemon. It starts where libgc has pushed its last root: the mark
// stack then holds all that is left to scan, and the headers hold the marks so far.
//
// That pair is always a state from which libgc can go on. The daemon's marks and the entries still
// in hand are another, which is handed back at the end. After a failure they are dropped instead.
// If mark procedures have run by then, they have marked objects that nobody has scanned. So libgc
// is told that its stack overflowed, from which it recovers without needing any memory.
#pragma once

#include "client/bindings/libgc/relay.h"

namespace gcoffload::libgc {

// It lives until libgc has finished the mark.
class StoppedMark {
 public:
  explicit StoppedMark(Connection& connection)
      : layout_(connection.layout()),
        arena_space_(connection.arena_space()),
        blocks_(connection.blocks()),
        relay_(connection, false) {}

  // With the arena locked. Returns why libgc must do all of the marking, or kNoReason. The
  // stack then has room for one more entry.
  Reason Mark();
  // Once libgc has finished what was handed back.
  bool DaemonDidMost() const;

 private:
  bool Trace();
  bool HandBack();

  const Layout& layout_;
  ArenaSpace& arena_space_;
  const BlockMap& blocks_;
  Relay relay_;

  uint64_t marked_by_daemon_ = 0;
  uint64_t marked_before_ = 0;                  // by libgc, to make room on its stack
  std::optional<uint64_t> marks_at_hand_back_;  // if libgc has work left
};

}  // namespace gcoffload::libgc
