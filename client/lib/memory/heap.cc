#include "client/lib/memory/heap.h"

#include <pthread.h>

#include <cstdio>
#include <cstdlib>

#include "client/lib/session/real_cause.h"

namespace gcoffload::client {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstBackOff = 10ms;
constexpr Clock::duration kLongestBackOff = 2s;
// Attempts on a daemon that does not answer take this share of the VM's time at most.
constexpr int kAttemptShare = 10;

std::mutex heaps_mutex;
// Changed under that mutex, by single stores, so that a child of fork() always finds a whole list.
std::atomic<Heap*> first_heap = nullptr;
// Raised before the handler takes a heap's mutex, so whoever holds that later sees it.
std::atomic<uint32_t> forks_under_way = 0;

Status NotOffloaded(const Status& why) { return {Code::kUnavailable, "%s", why.message()}; }

}  // namespace

Heap::Heap(const gco_heap_options& options)
    : options_(options), name_(options.name), socket_dir_(options.socket_dir) {
  spaces_.reserve(format::kMaxSpaces);
  [[maybe_unused]] static const int registered =
      pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);
  const std::lock_guard lock(heaps_mutex);
  shared_ = forks_under_way == 0;
  next_ = first_heap.load();
  first_heap = this;
}

Heap::~Heap() {
  const std::lock_guard lock(heaps_mutex);
  std::atomic<Heap*>* link = &first_heap;
  while (*link != this) link = &link->load()->next_;
  *link = next_.load();
}

// A handler of the VM's may run after this one and wait for the VM's heap lock, whose holder may be
// about to commit. So this keeps no lock across the fork: the count alone keeps heaps private.
void Heap::BeforeFork() {
  const std::lock_guard lock(heaps_mutex);
  ++forks_under_way;
  for (Heap* heap = first_heap; heap != nullptr; heap = heap->next_) {
    if (const Status status = heap->Unshare(); !status.ok()) {
      // Going on would let two processes corrupt one heap.
      std::fprintf(stderr, "gcoffload: before fork: %s\n", status.message());
      std::abort();
    }
  }
}

void Heap::AfterForkInParent() { --forks_under_way; }

// A child that kept the sockets open would hide its parent's death from the daemon.
void Heap::AfterForkInChild() {
  std::construct_at(&heaps_mutex);  // a thread that the child lacks may have held it
  forks_under_way = 0;
  for (Heap* heap = first_heap; heap != nullptr; heap = heap->next_) {
    const std::unique_lock lock(heap->memory_mutex_, std::try_to_lock);
    if (!lock) continue;  // it is half changed, and of no use to the child
    heap->DropSession(GCO_FALLBACK_NO_DAEMON, {Code::kUnavailable, "not connected since fork()"});
    heap->account_.ForgetUntold();  // the parent tells of those
    for (const auto& space : heap->spaces_) space->DropStaged();
  }
}

const gco_space* Heap::FindSpace(VmAddress address) const {
  for (const auto& space : spaces_) {
    if (space->addresses().Contains(address)) return space.get();
  }
  return nullptr;
}

uint64_t Heap::committed_bytes() const {
  uint64_t bytes = 0;
  for (const auto& space : spaces_) bytes += space->committed_bytes();
  return bytes;
}

HeapImage Heap::Image() {
  std::ranges::transform(spaces_, images_.begin(), &Space::image);
  HeapImage image = model_.image();
  image.outside = static_cast<format::Policy>(options_.outside);
  image.spaces = {images_.data(), spaces_.size()};
  return image;
}

uint64_t Heap::revision() const {
  uint64_t revision = model_.image().model_revision;
  for (const auto& space : spaces_) revision += space->revision();
  return revision;
}

bool Heap::ChangedSince(uint64_t revision) const {
  return revision != this->revision() || std::ranges::any_of(spaces_, [](const auto& space) {
           return space->format().kind == format::SpaceKind::kBounded;
         });
}

// Changing page table entries is safe only while no fork() can make the mapping private.
bool Heap::TakeWrites(bool watch, PageVector<AddressRange>& written) {
  const std::unique_lock lock(memory_mutex_, std::try_to_lock);
  bool complete = true;
  for (const auto& space : spaces_) {
    if (watch) space->BeginWatching(lock.owns_lock());
    complete &= space->TakeWrites(model_.image().block_classes, written);
  }
  return complete;
}

void Heap::StopWatching() {
  const std::unique_lock lock(memory_mutex_, std::try_to_lock);
  for (const auto& space : spaces_) space->StopWatching(lock.owns_lock());
}

Status Heap::CreateSpace(const gco_space_desc& desc, gco_space*& created) {
  AddressRange wanted{};
  GCO_RETURN_IF_ERROR(Space::Requested(desc, wanted));
  if (spaces_.size() == format::kMaxSpaces) {
    return {Code::kInvalidArgument, "a heap can have %u spaces at most", format::kMaxSpaces};
  }
  for (const auto& other : spaces_) {
    if (other->addresses().Contains(wanted.begin) || wanted.Contains(other->addresses().begin)) {
      return {Code::kInvalidArgument, "the space at %p would overlap another", desc.address};
    }
  }
  std::unique_ptr<gco_space> space(new (std::nothrow) gco_space);
  if (space == nullptr) return OutOfMemory("a space");
  const std::lock_guard lock(memory_mutex_);
  GCO_RETURN_IF_ERROR(space->Create(desc, shared()));
  created = spaces_.emplace_back(std::move(space)).get();
  return {};
}

void Heap::DestroySpace(gco_space* space) {
  const std::lock_guard lock(memory_mutex_);
  std::erase_if(spaces_, [&](const auto& owned) { return owned.get() == space; });
}

Status Heap::Unshare() {
  const std::lock_guard lock(memory_mutex_);
  return UnshareLocked();
}

Status Heap::UnshareLocked() {
  // First, so that a cycle in another thread stops trusting the daemon's view of the heap.
  shared_.store(false, std::memory_order_release);
  for (const auto& space : spaces_) GCO_RETURN_IF_ERROR(space->Unshare());
  return {};
}

Status Heap::Share() {
  if (shared()) return {};
  const std::unique_lock lock(memory_mutex_, std::try_to_lock);
  if (!lock || forks_under_way != 0) return {Code::kUnavailable, "another thread is in fork()"};
  if (!std::ranges::all_of(spaces_,
                           [](auto& space) { return space->shared() || space->staged(); })) {
    return {Code::kUnavailable, "gco_heap_maintain has not got shared memory ready"};
  }
  for (const auto& space : spaces_) {
    if (const Status status = space->Share(); !status.ok()) {
      static_cast<void>(UnshareLocked());  // so that commits do not depend on /dev/shm
      return status;
    }
  }
  shared_.store(true, std::memory_order_release);
  return {};
}

Status Heap::Maintain() {
  const std::lock_guard lock(memory_mutex_);
  if (session_ && (session_abandoned_ || !session_->Alive())) {
    DropSession(GCO_FALLBACK_DAEMON_LOST, {Code::kUnavailable, "the daemon's connection ended"});
  }
  const Clock::time_point start = Clock::now();
  if (!session_ && start < next_attempt_) return NotOffloaded(why_absent_);

  Status status = session_ ? Status() : Connect();
  if (status.ok()) {
    RecoverClosedDescriptors();
    status = AttachSpaces();
  }
  if (!status.ok()) {
    DropSession(session_->fallback(), status);
    back_off_ = std::clamp(2 * back_off_, kFirstBackOff, kLongestBackOff);
    next_attempt_ = Clock::now() + std::max(back_off_, kAttemptShare * (Clock::now() - start));
    return NotOffloaded(status);
  }
  back_off_ = {};
  for (const auto& space : spaces_) {
    if (status = space->Stage(); !status.ok()) return NotOffloaded(status);
  }
  return {};
}

Status Heap::Connect() {
  session_.emplace(std::chrono::milliseconds(options_.stall_ms));
  GCO_RETURN_IF_ERROR(session_->Open(socket_dir_.c_str(), name_.c_str()));
  return account_.given() ? session_->Tell(account_) : Status();
}

Status Heap::TellAccount() {
  if (!session_ || session_abandoned_) return NotOffloaded(why_absent_);
  const Status status = session_->Tell(account_);
  if (status.ok()) return status;
  NoteFailure(status);
  return NotOffloaded(status);
}

// A mapping cannot be turned back into a descriptor, so the only way on is a new segment.
void Heap::RecoverClosedDescriptors() {
  const bool lost = std::ranges::any_of(spaces_, [&](const auto& space) {
    return space->shared() && !session_->Attached(space->format().segment) &&
           !space->descriptor().Intact();
  });
  if (lost) static_cast<void>(UnshareLocked());
}

Status Heap::AttachSpaces() {
  std::array<HeapSegment, format::kMaxSpaces> segments{};
  size_t count = 0;
  for (const auto& space : spaces_) {
    if (space->shared()) segments[count++] = {space->format().segment, &space->descriptor()};
  }
  return session_->SetSegments({segments.data(), count});
}

Session* Heap::ReadySession(gco_fallback& fallback, Status& why) {
  const std::unique_lock lock(memory_mutex_, std::try_to_lock);
  const bool connected = session_ && !session_abandoned_;
  if (!lock || (!shared() && (connected || absence_ == GCO_FALLBACK_NO_DAEMON))) {
    fallback = GCO_FALLBACK_NOT_SHARED;
    why = {Code::kUnavailable, "the heap has not been shared since fork() or gco_heap_unshare"};
    return nullptr;
  }
  if (connected) {
    if (!session_->Alive()) {
      DropSession(GCO_FALLBACK_DAEMON_LOST, {Code::kUnavailable, "the daemon's connection ended"});
    } else if (const Status status = AttachSpaces(); !status.ok()) {
      DropSession(session_->fallback(), status);
    } else {
      return &*session_;
    }
  }
  fallback = absence_;
  why = why_absent_;
  return nullptr;
}

gco_fallback Heap::NoteFailure(const Status& why) {
  const gco_fallback fallback = RealCause(session_->fallback(), why);
  if (!session_->usable()) AbandonSession(fallback, why);
  return fallback;
}

void Heap::AbandonSession(gco_fallback fallback, const Status& why) {
  if (const std::unique_lock lock(memory_mutex_, std::try_to_lock); lock) {
    return DropSession(fallback, why);
  }
  session_abandoned_ = true;
  absence_ = fallback;
  why_absent_ = why;
}

void Heap::DropSession(gco_fallback fallback, const Status& why) {
  session_.reset();
  session_abandoned_ = false;
  absence_ = RealCause(fallback, why);
  why_absent_ = why;
}

}  // namespace gcoffload::client
