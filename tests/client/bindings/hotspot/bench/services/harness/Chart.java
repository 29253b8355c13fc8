import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;

/** A server's latency over time under Shenandoah, with and without gcoffload. */
record Chart(Service service, int rate, Results.Entry without, Results.Entry with) {
  private static final int POINTS_PER_SECOND = 20;

  /** Of the runs with the median p99, or null if either side has none. */
  static Chart of(Results results, Service service) throws IOException {
    Results.Entry without = median(results.of(service, Configuration.SHENANDOAH));
    Results.Entry with = median(results.of(service, Configuration.SHENANDOAH_OFFLOADED));
    if (without == null || with == null) return null;
    return new Chart(service, results.size(service).rate(), without, with);
  }

  private static Results.Entry median(List<Results.Entry> runs) {
    List<Results.Entry> sorted =
        runs.stream()
            .filter(run -> run.result().latency() != null)
            .sorted(Comparator.comparingDouble(run -> run.result().latency().p99Ms()))
            .toList();
    return sorted.isEmpty() ? null : sorted.get(sorted.size() / 2);
  }

  void writeSvg(Path file) throws IOException, InterruptedException {
    Process gnuplot =
        new ProcessBuilder("gnuplot")
            .redirectOutput(file.toFile())
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    try (PrintStream script = new PrintStream(gnuplot.getOutputStream())) {
      script.printf(
          """
          set terminal svg size 800,300 font 'sans-serif,13' background 'white'
          set title '%s at %d requests/s under Shenandoah: the runs with the median p99'
          set xlabel 'Seconds; each point is the slowest request in %d ms'
          set ylabel 'Latency, ms'
          set yrange [0:*]
          set border 3
          set tics nomirror
          set grid ytics
          set key above
          plot '-' with lines lw 1.5 lc '#d55e00' title 'Native: p99 %.0f ms', \
               '-' with lines lw 1.5 lc '#0072b2' title 'With gcoffload: p99 %.0f ms'
          """,
          service.title,
          rate,
          1000 / POINTS_PER_SECOND,
          without.result().latency().p99Ms(),
          with.result().latency().p99Ms());
      for (Results.Entry run : List.of(without, with)) {
        List<Double> worst = worstMs(run, POINTS_PER_SECOND);
        for (int i = 0; i < worst.size(); i++) {
          script.println((double) i / POINTS_PER_SECOND + " " + worst.get(i));
        }
        script.println("e");
      }
    }
    if (gnuplot.waitFor() != 0) throw new IOException("gnuplot could not draw " + file);
  }

  /** A line of bars for each run, on one scale. */
  String inText(int pointsPerSecond) throws IOException {
    List<Double> before = worstMs(without, pointsPerSecond);
    List<Double> after = worstMs(with, pointsPerSecond);
    double top = Math.max(Collections.max(before), Collections.max(after));
    return "Worst latency over time, from 0 to %.0f ms:%n  native    %s%n  gcoffload %s%n"
        .formatted(top, bars(before, top), bars(after, top));
  }

  private static String bars(List<Double> values, double top) {
    String heights = "▁▂▃▄▅▆▇█";
    StringBuilder bars = new StringBuilder();
    for (double value : values) {
      bars.append(heights.charAt((int) Math.round(value / top * (heights.length() - 1))));
    }
    return bars.toString();
  }

  private List<Double> worstMs(Results.Entry run, int pointsPerSecond) throws IOException {
    Latencies all = run.latencies();
    List<Double> worst = new ArrayList<>();
    for (long point = 0; point * rate / pointsPerSecond < all.count(); point++) {
      int from = (int) (point * rate / pointsPerSecond);
      int to = (int) ((point + 1) * rate / pointsPerSecond);
      worst.add(all.slice(from, Math.max(to, from + 1)).quantileMs(1000));
    }
    return worst;
  }
}
