import java.io.IOException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What the kernel has counted for a live process. */
final class Usage {
  private static final Pattern GC_THREAD =
      Pattern.compile("Shenandoah|G1 |GC Thread|Z[A-Z]|gcoffload");

  private Usage() {}

  static double cpuSeconds(ProcessHandle process) throws IOException {
    Duration used = process.info().totalCpuDuration().orElseThrow(() -> ended(process));
    return used.toNanos() / 1e9;
  }

  /** The first number of a field in /proc/PID/status. */
  static long status(ProcessHandle process, String field) throws IOException {
    String status = Files.readString(Path.of("/proc/" + process.pid() + "/status"));
    Matcher number = Pattern.compile(field + ":\\s*(\\d+)").matcher(status);
    if (!number.find()) throw ended(process);
    return Long.parseLong(number.group(1));
  }

  private static IOException ended(ProcessHandle process) {
    return new IOException("process " + process.pid() + " has ended");
  }

  /** Of the collectors' own threads, and of the agent's. */
  static double gcThreadSeconds(ProcessHandle jvm) throws IOException {
    double seconds = 0;
    try (DirectoryStream<Path> threads =
        Files.newDirectoryStream(Path.of("/proc/" + jvm.pid() + "/task"))) {
      for (Path thread : threads) {
        try {
          if (!GC_THREAD.matcher(Files.readString(thread.resolve("comm"))).lookingAt()) continue;
          String[] counts = Files.readString(thread.resolve("schedstat")).split(" ");
          seconds += Long.parseLong(counts[0]) / 1e9;
        } catch (NoSuchFileException ended) {
          // None of those threads ends before the JVM.
        }
      }
    }
    return seconds;
  }
}
