import java.util.Random;

/** Leaves old regions equally empty, of which the first few have very many referrers. */
public final class Popular {
  private static final int CELLS = 1_000_000;

  private static final class Heap {
    private final long[][] cells = new long[CELLS][];
    private final Object[][] fans = new Object[2000][1000];
  }

  private static Heap heap;

  private Popular() {}

  public static void main(String[] arguments) {
    heap = new Heap();
    for (int i = 0; i < CELLS; i++) {
      heap.cells[i] = new long[4];
    }
    Random random = new Random(1);
    for (Object[] fan : heap.fans) {
      for (int i = 0; i < fan.length; i++) {
        fan[i] = heap.cells[2 * random.nextInt(CELLS / 8)];
      }
    }
    System.gc();
    for (int i = 1; i < CELLS; i += 2) {
      heap.cells[i] = null;
    }
    System.gc();
  }
}
