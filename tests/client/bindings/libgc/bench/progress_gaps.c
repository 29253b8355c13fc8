/* Preloaded into a program that writes to standard error after each short stretch of its work. Each
 * such write is dropped. If a millisecond or more has passed since the last, a line "gap
 * MICROSECONDS" goes there instead. So pauses are timed by the program's own thread, and no reader
 * competes for its core. */
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long Microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((visibility("default"))) ssize_t write(int file, const void* bytes, size_t size) {
  static long last;
  if (file != STDERR_FILENO) return syscall(SYS_write, file, bytes, size);
  const long now = Microseconds();
  if (last != 0 && now - last >= 1000) {
    char line[32];
    syscall(SYS_write, file, line, snprintf(line, sizeof line, "gap %ld\n", now - last));
  }
  last = now;
  return (ssize_t)size;
}
