import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;

/** Each request's latency, in the order in which they were due. A file is big-endian int32. */
record Latencies(int[] microseconds) {
  static Latencies read(Path file) throws IOException {
    ByteBuffer bytes = ByteBuffer.wrap(Files.readAllBytes(file));
    int[] microseconds = new int[bytes.remaining() / Integer.BYTES];
    bytes.asIntBuffer().get(microseconds);
    return new Latencies(microseconds);
  }

  void write(Path file) throws IOException {
    ByteBuffer bytes = ByteBuffer.allocate(microseconds.length * Integer.BYTES);
    bytes.asIntBuffer().put(microseconds);
    Files.write(file, bytes.array());
  }

  int count() {
    return microseconds.length;
  }

  Latencies slice(int from, int to) {
    return new Latencies(Arrays.copyOfRange(microseconds, from, to));
  }

  /** By nearest rank: the least latency that so many thousandths of the requests stay within. */
  double quantileMs(int thousandths) {
    int[] sorted = microseconds.clone();
    Arrays.sort(sorted);
    return sorted[(int) ((sorted.length * (long) thousandths - 1) / 1000)] / 1e3;
  }
}
