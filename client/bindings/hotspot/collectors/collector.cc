#include "client/bindings/hotspot/collectors/collector.h"

namespace gcoffload::hotspot {

// Each is defined in its folder.
Collectors MakeG1(const Jvm& jvm);
Collectors MakeParallel(const Jvm& jvm);
Collectors MakeShenandoah(const Jvm& jvm);

Collectors Collector::AllOf(const Jvm& jvm) {
  if (jvm.Flag("UseG1GC")) return MakeG1(jvm);
  if (jvm.Flag("UseParallelGC")) return MakeParallel(jvm);
  if (jvm.Flag("UseShenandoahGC")) return MakeShenandoah(jvm);
  const std::string rest = " is not served; G1, Shenandoah and Parallel are";
  if (jvm.Flag("UseSerialGC")) throw SerialUnserved("the Serial collector" + rest);
  throw Unserved((jvm.Flag("UseZGC") ? "ZGC" : "this collector") + rest);
}

}  // namespace gcoffload::hotspot
