#include "client/bindings/libgc/postponement.h"

#include <algorithm>
#include <utility>

namespace gcoffload::libgc {
namespace {

constexpr uint64_t kLeastGrowth = 32 << 20;

}  // namespace

void Postponement::SetByProgram(bool disabled) {
  by_program_ = disabled;
  Apply();
}

void Postponement::Renew(uint64_t arena_size) {
  most_bytes_ = arena_size + std::max(arena_size / 4, kLeastGrowth);
  if (std::exchange(forbade_growth_, false)) libgc_.set_dont_expand(0);
}

void Postponement::NoteCollection(uint64_t arena_size) {
  starved_ |= forbade_growth_;
  Renew(arena_size);
}

void Postponement::Set(bool postponed, uint64_t arena_size) {
  Renew(arena_size);
  by_adapter_ = postponed;
  // At its limit, libgc would otherwise run out of memory without having collected.
  if (postponed && libgc_.get_max_retries() == 0) {
    libgc_.set_max_retries(1);
    added_retry_ = true;
  } else if (!postponed && std::exchange(added_retry_, false) && libgc_.get_max_retries() == 1) {
    libgc_.set_max_retries(0);
  }
}

void Postponement::Apply() {
  for (bool wish = false; (wish = by_program_ || by_adapter_) != applied_;) {
    libgc_.disable_automatic(wish ? 1 : 0);
    applied_ = wish;
  }
}

void Postponement::NoteGrowth(uint64_t arena_size) {
  if (!by_adapter_ || by_program_ || arena_size <= most_bytes_ || libgc_.get_dont_expand() != 0) {
    return;
  }
  libgc_.set_dont_expand(1);
  forbade_growth_ = true;
}

}  // namespace gcoffload::libgc
