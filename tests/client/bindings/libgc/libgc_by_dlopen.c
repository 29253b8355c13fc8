/* libgc_by_dlopen LIBRARY [idle]: reaches libgc as a foreign-function interface does. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (library == NULL) return 1;
  if (argc > 2) return 0;
  void* (*allocate)(size_t) = (void* (*)(size_t))dlsym(library, "GC_malloc");
  void (*collect)(void) = (void (*)(void))dlsym(library, "GC_gcollect");
  void** volatile list = NULL;
  for (int i = 0; i < 500000; ++i) {
    void** node = allocate(sizeof *node);
    *node = list;
    list = node;
  }
  collect();
  int length = 0;
  for (void** node = list; node != NULL; node = *node) ++length;
  printf("%d\n", length);
  return 0;
}
