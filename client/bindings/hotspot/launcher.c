/* `gcoffload exec` preloads this, to bring the agent into every JVM however that is started: by a
 * JDK's command, a jpackage image or JNI_CreateJavaVM. The JVM's options stay as they are.
 *
 * The first page that HotSpot makes inaccessible is its safepoint page: after its flags are final,
 * before it reserves the heap, and just before it would load an agent. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef int Protect(void* address, size_t size, int protection);
typedef int OnLoad(const void* in_libjvm, const char* options, void* reserved);

static Protect* _Atomic next_mprotect;

/* mprotect may be called in a signal handler, where dlsym may not. */
__attribute__((constructor)) static void FindNext(void) {
  next_mprotect = (Protect*)dlsym(RTLD_NEXT, "mprotect");
}

/* The path of the library at `address`, up to its last slash; or NULL. */
static const char* LibraryAt(void* address, const char** slash) {
  struct dl_find_object object;
  if (_dl_find_object(address, &object) != 0) return NULL;
  *slash = strrchr(object.dlfo_link_map->l_name, '/');
  return *slash != NULL ? object.dlfo_link_map->l_name : NULL;
}

/* It is installed beside this library. */
static void LoadAgent(const void* in_libjvm) {
  const char* slash = NULL;
  const char* const self = LibraryAt((void*)&next_mprotect, &slash);
  char* path = NULL;
  if (self == NULL ||
      asprintf(&path, "%.*s/libgcoffload-hotspot.so", (int)(slash - self), self) < 0) {
    return;
  }
  void* const agent = dlopen(path, RTLD_NOW);
  OnLoad* const on_load = agent != NULL ? (OnLoad*)dlsym(agent, "Agent_OnLoad") : NULL;
  if (on_load != NULL) on_load(in_libjvm, NULL, NULL);
  free(path);
}

int mprotect(void* address, size_t size, int protection) {
  static atomic_bool has_loaded;
  void* const caller = __builtin_return_address(0);
  const char* slash = NULL;
  if (!has_loaded && protection == PROT_NONE && LibraryAt(caller, &slash) != NULL &&
      strcmp(slash, "/libjvm.so") == 0) {
    const int error = errno;
    has_loaded = 1;
    LoadAgent(caller);
    errno = error;
  }
  if (next_mprotect == NULL) FindNext();
  return next_mprotect(address, size, protection);
}
