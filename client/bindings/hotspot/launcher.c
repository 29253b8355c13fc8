/* `gcoffload exec` preloads this, so that java, javac and the JDK's other commands load the agent
 * wherever they are started from. JAVA_TOOL_OPTIONS would do that too, but has every JVM announce
 * it on standard error. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/bindings/hotspot/decline.h"

typedef int Launch(int argc, char** argv, int tool_argc, const char** tool_argv, int class_count,
                   const char** classes, const char* full_version, const char* dot_version,
                   const char* program, const char* launcher, unsigned char is_tool,
                   unsigned char expands_wildcards, unsigned char windowed, int ergonomics);

/* The agent is installed beside this library. NULL on failure. */
static char* AgentPathAfter(const char* prefix) {
  static const char anchor = 0;
  Dl_info self;
  const char* const slash = dladdr(&anchor, &self) != 0 ? strrchr(self.dli_fname, '/') : NULL;
  char* text = NULL;
  if (slash == NULL || asprintf(&text, "%s%.*s/libgcoffload-hotspot.so", prefix,
                                (int)(slash - self.dli_fname), self.dli_fname) < 0) {
    return NULL;
  }
  return text;
}

static int AsksForArchive(const char* options) {
  static const char* const flags[] = {"-Xshare:dump", "-XX:ArchiveClassesAtExit",
                                      "-XX:+AutoCreateSharedArchive", "-XX:+RecordDynamicDumpInfo"};
  for (size_t i = 0; options != NULL && i < sizeof flags / sizeof *flags; ++i) {
    if (strstr(options, flags[i]) != NULL) return 1;
  }
  return 0;
}

/* Such a JVM refuses to start if it is given any native agent. The launcher has already put
 * JDK_JAVA_OPTIONS and the contents of argument files among the arguments. */
static int WritesArchive(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    if (AsksForArchive(argv[i])) return 1;
  }
  return AsksForArchive(getenv("JAVA_TOOL_OPTIONS")) || AsksForArchive(getenv("_JAVA_OPTIONS"));
}

static void Decline(const char* why) {
  char* const path = AgentPathAfter("");
  void* const agent = path != NULL ? dlopen(path, RTLD_LAZY) : NULL;
  DeclineJvm* const decline =
      agent != NULL ? (DeclineJvm*)dlsym(agent, "gcoffload_decline_jvm") : NULL;
  if (decline != NULL) decline(why);
  free(path);
}

/* Every launcher's main calls this function of libjli.so. */
Launch JLI_Launch;
int JLI_Launch(int argc, char** argv, int tool_argc, const char** tool_argv, int class_count,
               const char** classes, const char* full_version, const char* dot_version,
               const char* program, const char* launcher, unsigned char is_tool,
               unsigned char expands_wildcards, unsigned char windowed, int ergonomics) {
  Launch* const launch = (Launch*)dlsym(RTLD_NEXT, "JLI_Launch");
  char** const extended = calloc(argc + 2, sizeof *argv);
  char* const option = AgentPathAfter(is_tool ? "-J-agentpath:" : "-agentpath:");
  if (launch == NULL || extended == NULL || option == NULL) {
    fputs("gcoffload: cannot pass the agent to the JDK's launcher\n", stderr);
    exit(1);
  }
  if (WritesArchive(argc, argv)) {
    Decline("a JVM that writes a class data archive is not served");
  } else if (argc < 2 || strcmp(argv[1], option) != 0) {
    /* A launcher that has executed itself again has the option already. */
    extended[0] = argv[0];
    extended[1] = option;
    memcpy(&extended[2], &argv[1], (argc - 1) * sizeof *argv);
    argv = extended;
    ++argc;
  }
  const int status =
      launch(argc, argv, tool_argc, tool_argv, class_count, classes, full_version, dot_version,
             program, launcher, is_tool, expands_wildcards, windowed, ergonomics);
  free(option);
  free(extended);
  return status;
}
