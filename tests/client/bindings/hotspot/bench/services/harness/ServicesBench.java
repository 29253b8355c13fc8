import java.io.IOException;
import java.nio.file.FileSystemException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

@Command(
    name = "./run bench services",
    description = "Add runs to those in the results folder, and write the page from all of them.",
    subcommands = {Demo.class, LeastHeap.class},
    showDefaultValues = true,
    sortOptions = false)
final class ServicesBench implements Callable<Integer> {
  /** The first release whose ZGC is always generational, of those that gcoffload serves. */
  static final String JDK = "build/jdks/25";

  @Parameters(paramLabel = "SERVICE", description = "Which services to run")
  private List<Service> services = List.of(Service.values());

  @Option(
      names = "--configurations",
      split = ",",
      paramLabel = "NAME",
      description = "`outside` has the daemon outside the quota")
  private List<Configuration> configurations = List.of(Configuration.values());

  @Option(names = "--runs", paramLabel = "N", description = "Of each; 0 only writes the page")
  private int runs = 3;

  @Option(names = "--seconds", paramLabel = "N", description = "Of measured load on a server")
  private int seconds = 12;

  @Option(names = "--warm-up", paramLabel = "N", description = "Seconds at twice the rate")
  private int warmUpSeconds = Method.WARM_UP_SECONDS;

  @Option(names = "--jdk", paramLabel = "DIR", description = "The services' JDK")
  private String jdk = JDK;

  @Option(names = "--c2", description = "Use both JIT compilers, which needs a warm-up of minutes")
  private boolean c2;

  @Option(names = "--no-ramp", description = "Do not look for the highest rate")
  private boolean noRamp;

  @Option(names = "--bound-ms", paramLabel = "N", description = "The p99 of the highest rate")
  private int boundMs = Method.BOUND_MS;

  @Option(names = "--load", paramLabel = "PERCENT", description = "Of each server's usual rate")
  private int loadPercent = 100;

  @Option(names = "--cores", paramLabel = "N", description = "The CPU quota")
  private int cores = 1;

  @Option(names = "--cgroup", paramLabel = "DIR", description = "The parent of the quota's cgroup")
  private Path cgroup = CgroupQuota.defaultParent();

  @Option(names = "--java-option", paramLabel = "FLAG", description = "For every JVM")
  private List<String> javaOptions = new ArrayList<>();

  @Option(names = "--daemon-option", paramLabel = "FLAG", description = "For every daemon")
  private List<String> daemonOptions = new ArrayList<>();

  @Option(names = "--results", paramLabel = "DIR", description = "For samples and logs")
  private Path resultsFolder = Path.of("build/bench/services");

  @Option(names = "--page", paramLabel = "DIR", description = "For services.md and services.svg")
  private Path pageFolder = Path.of("docs");

  @Option(
      names = {"-h", "--help"},
      usageHelp = true,
      scope = CommandLine.ScopeType.INHERIT,
      description = "Print this")
  private boolean help;

  @CommandLine.Spec private CommandLine.Model.CommandSpec command;

  @Override
  public Integer call() throws IOException, InterruptedException {
    require("--runs", runs, 0, 1000);
    require("--seconds", seconds, 1, 600);
    require("--warm-up", warmUpSeconds, 1, 600);
    require("--bound-ms", boundMs, 1, 1000); // an overloaded step is cut off after a second
    require("--load", loadPercent, 1, 2000);
    require("--cores", cores, 1, Runtime.getRuntime().availableProcessors());
    Results results = new Results(resultsFolder);
    boolean allFinished = runs == 0 || measure(results);
    new Page(results).writeTo(pageFolder);
    System.err.println("Wrote " + pageFolder.resolve("services.md"));
    return allFinished ? 0 : 1;
  }

  private void require(String flag, int value, int least, int most) {
    if (value >= least && value <= most) return;
    throw new CommandLine.ParameterException(
        command.commandLine(),
        "%s must be from %d to %d, not %d".formatted(flag, least, most, value));
  }

  private boolean measure(Results results) throws IOException, InterruptedException {
    Method method =
        new Method(
            jdk, c2, cores, warmUpSeconds, seconds, loadPercent, boundMs, javaOptions,
            daemonOptions);
    CpuLimit quota = new CgroupQuota(cgroup, cores);
    results.prepare(method, services);
    for (Service service : services) service.compile();
    boolean allFinished = true;
    for (int round = 0; round < runs; round++) {
      for (Service service : services) {
        for (Configuration configuration : inTurn(results, service)) {
          long start = System.nanoTime();
          Results.Entry run = results.add(new Run(method, service, configuration, quota), !noRamp);
          System.err.printf(
              "%s, in %.0f s: %s%n",
              run.folder(), (System.nanoTime() - start) / 1e9, run.result().inWords());
          allFinished &= run.result().failure() == null;
        }
      }
    }
    return allFinished;
  }

  /** Every other round goes backwards, so that a drift in the machine's speed favours none. */
  private List<Configuration> inTurn(Results results, Service service) throws IOException {
    List<Configuration> order = new ArrayList<>(configurations);
    if (results.of(service, order.get(0)).size() % 2 == 1) Collections.reverse(order);
    return order;
  }

  public static void main(String[] args) {
    Locale.setDefault(Locale.ROOT);
    CommandLine line = new CommandLine(new ServicesBench());
    line.setExecutionExceptionHandler(
        (error, unused, arguments) -> {
          if (!(error instanceof IOException)) throw error;
          // That kind's message is only a path.
          boolean needsKind = error instanceof FileSystemException;
          System.err.println("services: " + (needsKind ? error : error.getMessage()));
          return 1;
        });
    System.exit(line.execute(args));
  }
}
