import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What a page of results says of the machine and the JDK. */
record Host(String processor, String hugePages, String jdkVersion) {
  static Host describe(Path java) throws IOException {
    Path cpus = Path.of("/proc/cpuinfo");
    return new Host(
        "%d cores of %s (family %s, model %s)"
            .formatted(
                Runtime.getRuntime().availableProcessors(),
                find(cpus, "model name\\s*: (.*)"),
                find(cpus, "cpu family\\s*: (.*)"),
                find(cpus, "model\\s*: (.*)")),
        find(Path.of("/sys/kernel/mm/transparent_hugepage/enabled"), "\\[(.*)]"),
        find(java.toRealPath().getParent().resolveSibling("release"), "JAVA_VERSION=\"([\\d.]*)"));
  }

  private static String find(Path file, String pattern) throws IOException {
    if (!Files.exists(file)) return "unknown";
    Matcher match = Pattern.compile(pattern).matcher(Files.readString(file));
    return match.find() ? match.group(1) : "unknown";
  }
}
