#include "daemon/tenant/attached_segments.h"

namespace gcoffload::daemon {

using hand_over::Role;

format::ExchangeHeader* Segments::header() const {
  if (exchange == nullptr) return nullptr;
  const auto header = exchange->mapping().writable_bytes().Array<format::ExchangeHeader>({}, 1);
  return header ? header->data() : nullptr;
}

Status AttachedSegments::Attach(uint32_t number, Role role, Descriptor descriptor) {
  if (!descriptor || role < Role::kHeap || role > Role::kExchange) {
    return {Code::kInvalidArgument, "attaching takes a descriptor and a role from 1 to 3"};
  }
  const auto segment = std::make_shared<TenantSegment>(std::move(descriptor), alarm_, mapped_);
  GCO_RETURN_IF_ERROR(segment->Map(
      role == Role::kExchange ? Mapping::Access::kWritable : Mapping::Access::kReadOnly,
      limits_.mapped_bytes_per_uid));
  const std::lock_guard lock(mutex_);
  if (roles_.size() >= limits_.segments) {
    return Status(Code::kResourceExhausted, "the tenant has reached max-segments, %u",
                  limits_.segments)
        .For(Refusal::kMaxSegments);
  }
  std::shared_ptr<TenantSegment>& single =
      role == Role::kTables ? segments_.tables : segments_.exchange;
  if (roles_.contains(number) || (role != Role::kHeap && single != nullptr)) {
    return {Code::kFailedPrecondition, "segment %u, or one in its role, is attached", number};
  }
  roles_[number] = role;
  (role == Role::kHeap ? segments_.heaps[number] : single) = segment;
  return {};
}

Status AttachedSegments::Detach(uint32_t number, std::shared_ptr<TenantSegment>& detached) {
  const std::lock_guard lock(mutex_);
  const auto entry = roles_.extract(number);
  if (entry.empty()) return {Code::kInvalidArgument, "segment %u is not attached", number};
  if (entry.mapped() == Role::kHeap) {
    detached = segments_.heaps.extract(number).mapped();
  } else {
    detached.swap(entry.mapped() == Role::kTables ? segments_.tables : segments_.exchange);
  }
  any_detached_ = true;
  return {};
}

AttachedSegments::Snapshot AttachedSegments::TakeSnapshot() {
  const std::lock_guard lock(mutex_);
  return {segments_, std::exchange(any_detached_, false)};
}

}  // namespace gcoffload::daemon
