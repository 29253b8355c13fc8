#include "tests/support/wire_tenant.h"

#include <bit>

#include "shm/sockets.h"

namespace gcoffload::test {
namespace {

using Stub = v1::Collector::Stub;

constexpr uint64_t kRoots = 2048;
constexpr uint64_t kChunks = 1 << 20;
constexpr uint64_t kMarks = 8192;

void Check(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

}  // namespace

std::shared_ptr<grpc::Channel> ChannelTo(const std::string& socket_dir, const char* socket) {
  grpc::ChannelArguments own_connection;
  own_connection.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel("unix:" + socket_dir + "/" + socket,
                                   grpc::InsecureChannelCredentials(), own_connection);
}

WireTenant::WireTenant(const std::string& socket_dir, uint64_t nodes, const char* name,
                       uint64_t heap_size)
    : stub_(v1::Collector::NewStub(ChannelTo(socket_dir, kCollectorSocket))) {
  const Deadline deadline = Clock::now() + std::chrono::minutes(1);
  Check(connection.Connect(socket_dir.c_str(), name, deadline));
  token.assign(connection.token().begin(), connection.token().end());
  const auto share = [&](Shared& shared, uint64_t size, uint32_t number, hand_over::Role role) {
    Check(Segment::Create(size, shared.segment));
    Check(Mapping::Create(shared.segment.writable.get(), size, Mapping::Access::kWritable,
                          shared.mapping));
    const bool writable = role == hand_over::Role::kExchange;
    Check(connection.Attach(number, role,
                            (writable ? shared.segment.writable : shared.segment.read_only).get(),
                            deadline));
  };
  const uint64_t size = RoundUp(std::max(nodes * 16, heap_size), format::kChunkSize);
  const uint64_t chunks = size / format::kChunkSize;
  share(heap, size, kHeapSegment, hand_over::Role::kHeap);
  share(tables, kChunks + chunks * sizeof(format::Chunk), 1, hand_over::Role::kTables);
  mark_bytes_ = size / 64;
  share(exchange, kMarks + mark_bytes_ + chunks * sizeof(format::ChunkSheets), 2,
        hand_over::Role::kExchange);

  for (uint64_t node = 1; node < nodes; ++node)
    heap.At<VmAddress>(node * 16 - 8) = kBase + node * 16;
  const auto table = [](uint64_t offset, uint64_t count) {
    return format::Table{SegmentOffset{offset}, count};
  };
  description() = {.magic = format::kMagic,
                   .version = format::kVersion,
                   .spaces = table(1024, 1),
                   .encodings = table(256, 1),
                   .rows = table(384, 1),
                   .runs = table(512, 1),
                   .list = SegmentOffset{64},
                   .list_capacity = 100,
                   .changes = SegmentOffset{kMarks + mark_bytes_}};
  tables.At<format::Encoding>(256) = {.width = 8};
  tables.At<format::Row>(384) = {.run_count = 1};
  tables.At<format::Run>(512) = {.count = {.addend = 1}, .pattern = 1, .offset = 8, .stride = 8};
  space() = {.base = kBase,
             .size = size,
             .id = 1,
             .segment = kHeapSegment,
             .granule_shift = 3,
             .key = {.width = 8},
             .chunks = table(kChunks, chunks),
             .marks = SegmentOffset{kMarks}};
  std::fill_n(&tables.At<format::Chunk>(kChunks), chunks, format::Chunk{1, 0});
  tables.At<format::Root>(kRoots) = {kBase};
}

uint64_t WireTenant::CountMarks() const {
  uint64_t count = 0;
  for (uint64_t at = kMarks; at < kMarks + mark_bytes_; at += 8) {
    count += std::popcount(exchange.At<uint64_t>(at));
  }
  return count;
}

template <typename Request, typename Response>
grpc::Status WireTenant::Send(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                              std::type_identity_t<Request> request, Response* response) {
  request.set_token(token);
  Response unwanted;
  return Call(*stub_, method, request, response != nullptr ? *response : unwanted);
}

grpc::Status WireTenant::Prepare() {
  // Closures write only the sheets that they change, so this keeps the rest from being stale.
  fallocate(exchange.segment.writable.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, kMarks,
            static_cast<off_t>(mark_bytes_));
  v1::PrepareRequest request;
  if (due) *request.mutable_due() = *due;
  request.set_epoch(++epoch_);
  for (const auto& [reason, cycles] : fallbacks) {
    v1::FallbackCount& count = *request.add_fallbacks();
    count.set_reason(reason);
    count.set_cycles(cycles);
  }
  return Send(&Stub::Prepare, request);
}

grpc::Status WireTenant::PreClosure(uint64_t roots) {
  v1::PreClosureRequest request;
  v1::Table& table = *request.mutable_input()->add_roots();
  table.set_offset(kRoots);
  table.set_count(roots);
  return Send(&Stub::PreClosure, request);
}

grpc::Status WireTenant::Closure(const v1::ClosureRequest& request) {
  return Send(&Stub::Closure, request);
}
grpc::Status WireTenant::PostClosure() { return Send(&Stub::PostClosure, {}); }

grpc::Status WireTenant::FindSlots(const v1::FindSlotsRequest& request) {
  return Send(&v1::Collector::Stub::FindSlots, request);
}

grpc::Status WireTenant::Release() {
  v1::ReleaseResponse response;
  grpc::Status status = Send(&Stub::Release, {}, &response);
  report = response.report();
  return status;
}

grpc::Status WireTenant::Account(const v1::AccountRequest& request) {
  return Send(&Stub::Account, request);
}

grpc::Status WireTenant::Collect() {
  grpc::Status status = Prepare();
  if (status.ok()) status = PreClosure();
  if (status.ok()) status = Closure();
  if (status.ok()) status = PostClosure();
  return status.ok() ? Release() : status;
}

}  // namespace gcoffload::test
