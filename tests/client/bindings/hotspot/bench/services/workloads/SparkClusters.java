import java.io.IOException;
import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import scala.Tuple2;

/** K-means over points that Spark caches as objects. Each command is a number of iterations. */
final class SparkClusters {
  private static final int POINTS = 1_000_000;
  private static final int DIMENSIONS = 4;
  private static final int CLUSTERS = 4;
  private static final int PARTITIONS = 2;

  private SparkClusters() {}

  /** Not a record, whose fields Spark cannot read to estimate its size. */
  private static final class Point {
    final String label;
    final double[] position;

    Point(int id) {
      label = "point-" + id;
      position = new double[DIMENSIONS];
      SplittableRandom random = new SplittableRandom(id);
      Arrays.setAll(position, unused -> random.nextDouble());
    }
  }

  private static final class Sum implements Serializable {
    private static final long serialVersionUID = 1;
    final double[] total;
    final int count;

    Sum(double[] total, int count) {
      this.total = total;
      this.count = count;
    }

    Sum plus(Sum other) {
      double[] both = total.clone();
      for (int i = 0; i < DIMENSIONS; i++) both[i] += other.total[i];
      return new Sum(both, count + other.count);
    }

    double[] mean() {
      return Arrays.stream(total).map(coordinate -> coordinate / count).toArray();
    }
  }

  private static int nearest(double[][] centres, double[] position) {
    int best = 0;
    double least = Double.MAX_VALUE;
    for (int centre = 0; centre < centres.length; centre++) {
      double distance = 0;
      for (int i = 0; i < DIMENSIONS; i++) {
        double difference = centres[centre][i] - position[i];
        distance += difference * difference;
      }
      if (distance < least) {
        least = distance;
        best = centre;
      }
    }
    return best;
  }

  private static double[][] improve(JavaRDD<Point> points, double[][] centres) {
    List<Sum> sums =
        points
            .mapToPair(
                point -> new Tuple2<>(nearest(centres, point.position), new Sum(point.position, 1)))
            .reduceByKey(Sum::plus, 1)
            .values()
            .collect();
    if (sums.stream().mapToInt(sum -> sum.count).sum() != POINTS) {
      throw new IllegalStateException("the clusters do not add up to " + POINTS + " points");
    }
    return sums.stream().map(Sum::mean).toArray(double[][]::new);
  }

  private static JavaRDD<Point> cachePoints(JavaSparkContext spark) {
    return spark
        .parallelize(IntStream.range(0, PARTITIONS).boxed().toList(), PARTITIONS)
        .flatMap(
            first ->
                IntStream.iterate(first, id -> id < POINTS, id -> id + PARTITIONS)
                    .mapToObj(Point::new)
                    .iterator())
        .cache();
  }

  public static void main(String[] args) throws IOException {
    SparkConf settings =
        new SparkConf()
            .setAppName("Clusters")
            .setMaster("local[*]")
            .set("spark.driver.host", "127.0.0.1")
            .set("spark.driver.bindAddress", "127.0.0.1")
            .set("spark.ui.enabled", "false")
            .set("spark.log.level", "WARN")
            // In a small heap Spark would otherwise drop its cache, and so its live data.
            .set("spark.testing.memory", Long.toString(1L << 30));
    try (JavaSparkContext spark = new JavaSparkContext(settings)) {
      JavaRDD<Point> points = cachePoints(spark);
      double[][] centres = new double[CLUSTERS][];
      Arrays.setAll(centres, id -> new Point(id).position);
      centres = improve(points, centres);
      while (true) {
        int iterations = Integer.parseInt(Harness.nextCommand());
        for (int i = 0; i < iterations; i++) centres = improve(points, centres);
      }
    }
  }
}
