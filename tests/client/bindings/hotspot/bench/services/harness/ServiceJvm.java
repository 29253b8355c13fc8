import com.google.gson.Gson;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;

/** A service's JVM, which loads its data and then does what it is asked. */
final class ServiceJvm implements AutoCloseable {
  /** The JVM ended or hung. That is a result, whereas other errors are the harness's. */
  static final class Failure extends Exception {
    private static final long serialVersionUID = 1;

    Failure(String cause) {
      super(cause);
    }
  }

  /** The keys of `gcoffload exec --report` that are used. */
  record Report(long collections, long offloaded) {}

  private static final int OUT_OF_MEMORY_STATUS = 3;
  /** SIGINT, SIGKILL and SIGTERM: Ctrl-C must not leave a failed run among the results. */
  private static final List<Integer> INTERRUPTED_STATUSES = List.of(130, 137, 143);
  private static final Duration PATIENCE = Duration.ofMinutes(3);

  private final Scratch temporaryFiles = new Scratch();
  private final Path folder;
  private final Daemon daemon;
  private final Process process;
  private final PrintStream commands;
  private int answers;

  /** Logs go to `folder`. Without a daemon, the JVM has no agent. */
  ServiceJvm(
      Method method, Service service, Collector collector, int heapMib, Daemon daemon, Path folder)
      throws IOException {
    this.folder = folder;
    this.daemon = daemon;
    List<String> command = new ArrayList<>();
    if (daemon != null) {
      command.addAll(List.of(Project.CLI, "exec", "--socket-dir", daemon.socketDir()));
      command.addAll(List.of("--report", folder.resolve("report.json").toString(), "--"));
    }
    command.addAll(
        List.of(
            method.java().toString(),
            collector.flag,
            "-Xms" + heapMib + "m",
            "-Xmx" + heapMib + "m",
            "-XX:ActiveProcessorCount=" + method.cores(), // the limit comes after it has started
            "-XX:+ExitOnOutOfMemoryError",
            "-XX:ErrorFile=" + folder.resolve("crash.log"),
            "-Xlog:gc,gc+phases,gc+marking:file=" + folder.resolve("gc.log") + "::filecount=0",
            "-Djava.io.tmpdir=" + temporaryFiles.path()));
    if (!method.c2()) command.add("-XX:TieredStopAtLevel=1");
    command.addAll(service.javaOptions());
    command.addAll(method.javaOptions());
    command.addAll(List.of("-cp", service.classPath(), service.mainClass));
    process = Children.start(command, folder.resolve("output.log"));
    commands = new PrintStream(process.getOutputStream(), true);
  }

  void startServing(int rate, int seconds, String name) {
    commands.println(rate + " " + seconds + " " + folder.resolve(name + ".latencies"));
  }

  Latencies latencies(String name) throws IOException {
    return Latencies.read(folder.resolve(name + ".latencies"));
  }

  void startIterating(int iterations) {
    commands.println(iterations);
  }

  ProcessHandle handle() {
    return daemon == null ? process.toHandle() : process.children().findAny().orElseThrow();
  }

  /** With `gcoffload exec`'s. */
  double cpuSeconds() throws IOException {
    double own = Usage.cpuSeconds(handle());
    return daemon == null ? own : own + Usage.cpuSeconds(process.toHandle());
  }

  double peakKib() throws IOException {
    return Usage.status(handle(), "VmHWM");
  }

  String gcLog() throws IOException {
    return Files.readString(folder.resolve("gc.log"));
  }

  /** The counts so far. */
  Report report() throws IOException {
    return new Gson().fromJson(Files.readString(folder.resolve("report.json")), Report.class);
  }

  @Override
  public void close() throws IOException {
    commands.close();
    process.onExit().completeOnTimeout(process, 10, TimeUnit.SECONDS).join();
    Children.kill(process.toHandle());
    temporaryFiles.close();
  }

  /** Until it has loaded its data, or has ended a step that should take `seconds`. */
  void awaitReady(int seconds) throws IOException, InterruptedException, Failure {
    Instant deadline = Instant.now().plusSeconds(seconds).plus(PATIENCE);
    Path output = folder.resolve("output.log");
    while (Files.readString(output).lines().filter(Harness.READY::equals).count() == answers) {
      if (!process.isAlive()) {
        int status = process.exitValue();
        if (INTERRUPTED_STATUSES.contains(status)) throw new IOException("the JVM was killed");
        throw new Failure(status == OUT_OF_MEMORY_STATUS ? "out of memory" : "status " + status);
      }
      if (Instant.now().isAfter(deadline)) throw new Failure("no answer");
      if (daemon != null) daemon.sampleMemory();
      Thread.sleep(50);
    }
    answers++;
  }
}
