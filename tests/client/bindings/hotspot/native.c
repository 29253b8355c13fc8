/* Native.java's methods. */
#define _GNU_SOURCE
#include <errno.h>
#include <jni.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "tests/client/bindings/common/filters.h"

static int go_on[2];

JNIEXPORT jint Java_Native_forkToRead(JNIEnv* jni, jclass owner, jbyteArray array) {
  (void)owner;
  char* bytes = (*jni)->GetPrimitiveArrayCritical(jni, array, NULL);
  const pid_t child = pipe(go_on) == 0 ? fork() : -1;
  if (child == 0) _exit(read(go_on[0], bytes, 1) == 1 ? bytes[5000] : 0);
  (*jni)->ReleasePrimitiveArrayCritical(jni, array, bytes, 0);
  return child;
}

JNIEXPORT jint Java_Native_finish(JNIEnv* jni, jclass owner, jint child) {
  (void)jni;
  (void)owner;
  int status = 0;
  if (write(go_on[1], "", 1) != 1 || waitpid(child, &status, 0) != child) abort();
  return WEXITSTATUS(status);
}

JNIEXPORT void Java_Native_filter(JNIEnv* jni, jclass owner, jint call, jboolean kills) {
  (void)jni;
  (void)owner;
  if (!InstallFilter(call, kills ? SECCOMP_RET_KILL_PROCESS : SECCOMP_RET_ERRNO | EACCES)) abort();
}
