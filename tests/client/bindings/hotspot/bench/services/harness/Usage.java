import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What the kernel has counted for a live process. */
final class Usage {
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
}
