#include "client/bindings/libgc/pacer.h"

#include <algorithm>
#include <utility>

namespace gcoffload::libgc {
namespace {

using namespace std::chrono_literals;

// The heap may outgrow libgc's by a fifth. docs/pauses.md has the peaks that result.
constexpr uint64_t kSlackDivisor = 5;
constexpr uint64_t kLeastSlack = 8 << 20;
// Marks of one heap differ in length, and a late one delays the program.
constexpr double kLeadMargin = 1.2;
// At the limit. It is well under a last pause.
constexpr Clock::duration kLongestDelay = 4ms;

uint64_t Times(uint64_t bytes, double factor) {
  return static_cast<uint64_t>(static_cast<double>(bytes) * factor);
}

double Share(uint64_t part, uint64_t whole) {
  return static_cast<double>(part + 1) / static_cast<double>(whole + 1);
}

uint64_t Excess(uint64_t bytes, uint64_t over) { return bytes - std::min(bytes, over); }

}  // namespace

void Pacer::NoteCollection(uint64_t marked, uint64_t interval, uint64_t requested_heap) {
  const uint64_t in_mark = std::exchange(allocated_in_mark_, 0);
  const uint64_t floating = std::min(in_mark, Excess(marked, first_round_bytes_));
  if (in_mark != 0) floating_share_ = Share(floating, limit_);
  const uint64_t live = marked - floating;
  const uint64_t usual =
      std::max(Times(interval, Share(live, marked)), Excess(requested_heap, live));
  const uint64_t slack = std::max((live + usual) / kSlackDivisor, kLeastSlack);

  // The room must hold what floats now, and leave some for the cycle after the next.
  const uint64_t room = usual + slack;
  limit_ =
      std::max(std::min(Excess(room, floating), Times(room, 1 / (1 + floating_share_))), room / 3);
  marked_ = marked;
  lead_ = Times(marked, lead_share_);
  // Delays make up for about twice the bytes over which they are spread, by the time half are used.
  aim_ = Excess(limit_, std::max(slack / 4, Excess(lead_, limit_) / 2));
}

bool Pacer::IsDue(uint64_t allocated) const {
  return allocated + Times(lead_, kLeadMargin) >= aim_ && allocated >= aim_ / 16;
}

Clock::duration Pacer::Delay(uint64_t allocated) const {
  if (allocated <= aim_) return {};
  return kLongestDelay * static_cast<Clock::rep>((std::min(allocated, limit_) - aim_) >> 10) /
         static_cast<Clock::rep>(((limit_ - aim_) >> 10) + 1);
}

void Pacer::NoteStart(uint64_t allocated, Clock::time_point now) {
  allocated_at_start_ = allocated;
  start_ = now;
  delayed_ = {};
}

void Pacer::NoteEnd(uint64_t allocated, uint64_t first_round_bytes, Clock::time_point now) {
  first_round_bytes_ = first_round_bytes;
  const double took = Milliseconds(now - start_);
  const double ran = std::max(took - Milliseconds(delayed_), took / 100);
  allocated_in_mark_ = Excess(allocated, allocated_at_start_);
  lead_share_ = Share(allocated_in_mark_, marked_ + kLeastSlack) * took / ran;
}

}  // namespace gcoffload::libgc
