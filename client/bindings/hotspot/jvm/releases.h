// What differs between the JDKs that are served and cannot be asked of the running JVM.
//
// To serve another, read what its collectors do to an object when they mark it, add a line, and run
// `./run jdks` with it. Layouts are not listed: they are found and checked at run time.
#pragma once

#include <array>
#include <optional>

namespace gcoffload::hotspot {

struct Release {
  int feature;
  // The type that tags a class of HotSpot's with its use, as in a mangled name.
  const char* memory_tag;
  // Goes before HeapRegion in the names of G1's types.
  const char* g1_prefix;
  // G1's full collection saves the headers of hashed and locked objects as it marks them.
  bool g1_saves_headers;
  // With VerifyDuringGC it checks each object straight after scanning it, which cannot be put off.
  bool g1_verifies_each_scan;
  // Its concurrent marking counts the references into each region, to predict mixed pauses.
  bool g1_counts_references;
  // Which of a G1 region's two fields that point into it, after its type, is top-at-mark-start.
  // None: G1ConcurrentMark has an array of them.
  std::optional<size_t> g1_mark_start_field;
  // Selects the non-generational instances of Shenandoah's templates.
  const char* shenandoah_arguments;
  // The closure with which Shenandoah marks when it unloads classes, if that is another.
  const char* shenandoah_unloading_closure;
  const char* parallel_closure;
};

inline constexpr std::array<Release, 3> kReleases{{
    {17, "8MEMFLAGS", "", true, true, false, 1, "", "33ShenandoahMarkRefsMetadataClosure",
     "27PCIterateMarkAndPushClosure"},
    {21, "8MEMFLAGS", "", true, false, false, 0, "", nullptr, "27PCIterateMarkAndPushClosure"},
    {25, "6MemTag", "G1", false, false, true, std::nullopt, "IL24ShenandoahGenerationType0EE",
     nullptr, "20PCMarkAndPushClosure"},
}};

}  // namespace gcoffload::hotspot
