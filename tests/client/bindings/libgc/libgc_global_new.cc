// Linked with libgccpp, which routes every operator new of the process to the collector.
#include <gc/gc.h>

#include <cstdio>
#include <vector>

int main() {
  std::vector<int> numbers(1000);
  for (int i = 0; i < 3; ++i) GC_gcollect();
  std::printf("%zu, collected: %d\n", numbers.size(), GC_base(numbers.data()) != nullptr);
}
