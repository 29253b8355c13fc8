import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/**
 * Usage: Resident MEGABYTES PAYLOAD_BYTES. Builds a HashMap of about that size, and takes turns as
 * live_runtime.h describes.
 */
public final class Resident {
  /** An entry, its key, its row and its place in the table, without the payload's bytes. */
  private static final int ENTRY_BYTES = 112;

  private static final int PARTS = 20;
  private static final int STRIPE_BYTES = 64 << 10;

  private Resident() {}

  private static final class Row {
    final byte[] payload;
    Object link;

    Row(int bytes) {
      payload = new byte[bytes];
    }
  }

  private static long faults() throws IOException {
    String stat = Files.readString(Path.of("/proc/thread-self/stat"));
    return Long.parseLong(stat.substring(stat.lastIndexOf(')')).split(" ")[8]);
  }

  /**
   * The collectors leave rows in the order in which they were made or in the map's, which are the
   * same, so a run of keys is a run of pages. A stale copy of them would lose the new links.
   */
  private static void write(Map<Integer, Row> map, int stripe, int turn) {
    for (int first = turn % PARTS * stripe; first < map.size(); first += PARTS * stripe) {
      for (int key = first; key < Math.min(first + stripe, map.size()); key++) {
        Row row = map.get(key);
        Arrays.fill(row.payload, (byte) turn);
        row.link = key % 16 == 0 ? new Object() : map.get(key / 2);
      }
    }
  }

  public static void main(String[] arguments) throws IOException {
    int payloadBytes = Integer.parseInt(arguments[1]);
    long rows = (Long.parseLong(arguments[0]) << 20) / (ENTRY_BYTES + payloadBytes);
    Map<Integer, Row> map = new HashMap<>((int) (2 * rows));
    for (int key = 0; key < rows; key++) {
      map.put(key, new Row(payloadBytes));
    }
    for (int turn = 1; ; turn++) {
      long faults = faults();
      long start = System.nanoTime();
      write(map, STRIPE_BYTES / (ENTRY_BYTES + payloadBytes), turn);
      System.out.println((System.nanoTime() - start) + " " + (faults() - faults));
      if (System.in.read() < 0) {
        return;
      }
      System.gc();
    }
  }
}
