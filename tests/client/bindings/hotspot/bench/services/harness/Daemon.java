import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A gcoffloadd for one run. */
final class Daemon implements AutoCloseable {
  private final Scratch sockets = new Scratch();
  private final Process process;
  private long peakOwnKib;

  /** It is under `limit` from its start, as it may size itself by that. */
  Daemon(Method method, CpuLimit limit, Path log) throws IOException, InterruptedException {
    List<String> command = new ArrayList<>(List.of("sh", "-c", "read -r _; exec \"$@\"", "sh"));
    command.addAll(List.of(Project.DAEMON, "--engine", "cpu", "--socket-dir", socketDir()));
    command.addAll(method.daemonOptions());
    process = Children.start(command, log);
    limit.admit(process.toHandle());
    process.getOutputStream().close();
    while (!Children.succeeds(Project.CLI, "status", "--socket-dir", socketDir())) {
      if (!process.isAlive()) {
        close();
        throw new IOException("the daemon did not start: " + Files.readString(log).strip());
      }
      Thread.sleep(50);
    }
  }

  String socketDir() {
    return sockets.path().toString();
  }

  double cpuSeconds() throws IOException {
    return Usage.cpuSeconds(process.toHandle());
  }

  /** The kernel's own peak would count the JVM's heap a second time. */
  void sampleMemory() throws IOException {
    ProcessHandle self = process.toHandle();
    long ownKib = Usage.status(self, "RssAnon") + Usage.status(self, "RssFile");
    peakOwnKib = Math.max(peakOwnKib, ownKib);
  }

  long peakOwnKib() {
    return peakOwnKib;
  }

  @Override
  public void close() throws IOException {
    Children.kill(process.toHandle());
    sockets.close();
  }
}
