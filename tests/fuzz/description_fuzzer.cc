// Damages a random heap's description and bytes, and traces it; in a concurrent cycle, again and
// again, with rescans. A test heap has guard pages round its committed chunks, so a stray read is a
// crash.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/mman.h>

#include "kernels/cpu/cpu_engine.h"
#include "tests/support/bounded_heap.h"
#include "tests/support/engine_collector.h"
#include "tests/support/random_heap.h"

namespace gcoffload::test {
namespace {

constexpr uint32_t kObjects = 100;

template <typename Items>
auto& Pick(FuzzedDataProvider& input, Items& items) {
  return items[input.ConsumeIntegralInRange<size_t>(0, items.size() - 1)];
}

template <typename Items>
std::span<std::byte> BytesOf(Items& items) {
  return std::as_writable_bytes(std::span(items));
}

RandomHeap MakeHeap(uint8_t seed) {
  if (seed % 4 != 3) return MakeRandomHeap(static_cast<HeapStyle>(seed % 4), seed, kObjects);
  RandomHeap bounded{RandomBoundedHeap(seed, kObjects)};
  bounded.objects.push_back({bounded.heap.spaces[0].Stretches()[0].begin});
  return bounded;
}

void Decommit(TestHeap::Space& space, format::Chunk& chunk) {
  const uint64_t offset = (&chunk - space.chunks.data()) * format::kChunkSize;
  chunk.committed = 0;
  mprotect(space.data.get() + offset, std::min(format::kChunkSize, space.space.size - offset),
           PROT_NONE);
}

void DamageOnce(FuzzedDataProvider& input, RandomHeap& random) {
  TestHeap& heap = random.heap;
  TestHeap::Space& space = Pick(input, heap.spaces);
  const VmAddress object = Pick(input, random.objects).address;
  const TestHeap::Space& home = heap.spaces[heap.SpaceIndexOf(object)];
  const size_t object_bytes =
      home.chunks[(object - home.space.base) >> format::kChunkShift].committed != 0 ? 1 : 0;
  const std::span<std::byte> parts[] = {
      BytesOf(heap.encodings),
      BytesOf(heap.rows),
      BytesOf(heap.runs),
      BytesOf(heap.block_classes),
      BytesOf(heap.ranges),
      BytesOf(heap.script[0].roots),
      BytesOf(space.blocks),
      std::as_writable_bytes(std::span(&heap.census, 1)),
      std::as_writable_bytes(std::span(&space.space.key, 1)),
      std::as_writable_bytes(std::span(&space.space.block_shift, 1)),
      {heap.BytesAt(object), object_bytes}};
  const std::span<std::byte> part = input.PickValueInArray(parts);
  if (part.empty()) return;
  const size_t offset = input.ConsumeIntegralInRange<size_t>(0, part.size() - 1);
  input.ConsumeData(&part[offset], input.ConsumeIntegralInRange<size_t>(
                                       1, std::min<size_t>(8, part.size() - offset)));
}

// Few enough that the description often passes its checks.
void Damage(FuzzedDataProvider& input, RandomHeap& random) {
  for (int times = input.ConsumeIntegralInRange(0, 3); times > 0; --times)
    DamageOnce(input, random);
  if (input.ConsumeIntegralInRange(0, 7) != 7) return;
  TestHeap::Space& space = Pick(input, random.heap.spaces);
  Decommit(space, Pick(input, space.chunks));
}

Status TraceAgainAndAgain(FuzzedDataProvider& input, RandomHeap& random,
                          EngineCollector& collector) {
  std::vector<format::Item> listed;
  GCO_RETURN_IF_ERROR(collector.Closure(random.heap.script[0], listed));
  while (collector.concurrent && input.remaining_bytes() > 0) {
    Damage(input, random);
    const AddressRange written{
        Pick(input, random.objects).address + input.ConsumeIntegral<int8_t>(),
        uint64_t{1} << input.ConsumeIntegralInRange(0, 63)};
    GCO_RETURN_IF_ERROR(collector.Redescribe({&written, 1}));
    GCO_RETURN_IF_ERROR(collector.Closure({.strengths = input.ConsumeIntegral<uint8_t>()}, listed));
  }
  return collector.PostClosure(UINT32_MAX, listed);
}

}  // namespace
}  // namespace gcoffload::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gcoffload;
  static CpuEngine engine(1);
  FuzzedDataProvider input(data, size);
  test::RandomHeap random = test::MakeHeap(input.ConsumeIntegral<uint8_t>());
  if (input.ConsumeBool())
    random.heap.census = {.header_mask = 1, .enabled = 1, .region_shift = 12};
  test::Damage(input, random);
  test::EngineCollector collector(engine);
  collector.concurrent = input.ConsumeBool();
  collector.control.deadline = Clock::now() + std::chrono::milliseconds(200);
  if (!collector.Load(random.heap).ok()) std::abort();
  if (!collector.Prepare({}).ok()) return 0;
  const Status traced = test::TraceAgainAndAgain(input, random, collector);
  uint64_t marked_objects = 0;
  if (!collector.Release(marked_objects).ok() || traced.code() == Code::kInternal) std::abort();
  return 0;
}
