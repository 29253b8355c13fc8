#include "client/bindings/hotspot/collectors/collector.h"

namespace gcoffload::hotspot {

std::vector<std::unique_ptr<Collector>> Collector::AllOf(const Jvm& jvm) {
  if (jvm.Flag("UseG1GC")) return MakeG1(jvm);
  std::vector<std::unique_ptr<Collector>> only;
  if (jvm.Flag("UseShenandoahGC")) only.push_back(MakeShenandoah(jvm));
  if (jvm.Flag("UseParallelGC")) only.push_back(MakeParallel(jvm));
  if (!only.empty()) return only;
  const char* const name = jvm.Flag("UseZGC")        ? "ZGC"
                           : jvm.Flag("UseSerialGC") ? "the Serial collector"
                                                     : "this collector";
  throw Unserved(std::string(name) + " is not served; G1, Shenandoah and Parallel are");
}

}  // namespace gcoffload::hotspot
