import java.io.IOException;
import java.nio.file.Files;
import java.util.List;
import java.util.concurrent.Callable;
import picocli.CommandLine.Command;

@Command(name = "demo", description = "Run H2 under Shenandoah, with and without gcoffload.")
final class Demo implements Callable<Void> {
  private static final Service SERVICE = Service.H2;
  private static final int SECONDS = 12;
  private static final int OVERLOADED_P50_MS = 500;

  @Override
  public Void call() throws IOException, InterruptedException {
    Method method = Method.usual(System.getProperty("java.home"), SECONDS);
    System.out.printf(
        "%s serves %d requests/s for %d s. The JVM and the daemon share one core.%n",
        SERVICE.title, SERVICE.rate, SECONDS);
    SERVICE.compile();
    try (Scratch folder = new Scratch()) {
      Results results = new Results(folder.path());
      results.prepare(method, List.of(SERVICE));
      measure(results, method, Configuration.SHENANDOAH, "native");
      measure(results, method, Configuration.SHENANDOAH_OFFLOADED, "gcoffload");
      System.out.print(Chart.of(results, SERVICE).inText(5));
    }
    return null;
  }

  private static void measure(Results results, Method method, Configuration side, String label)
      throws IOException, InterruptedException {
    System.out.printf("  %-10s", label);
    Results.Entry run = results.add(new Run(method, SERVICE, side, new OneCore()), false);
    System.out.println(run.result().inWords());
    if (run.result().failure() != null) {
      throw new IOException(Files.readString(run.folder().resolve("output.log")));
    }
    if (run.result().latency().p50Ms() > OVERLOADED_P50_MS) {
      System.out.println("            The core could not keep up. Is this machine busy?");
    }
  }
}
