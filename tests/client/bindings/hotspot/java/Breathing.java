import java.util.ArrayList;
import java.util.List;

/**
 * Fills 100 MB of heap and empties it again, twice. Usage: Breathing [hold]. With `hold` it then
 * writes its process id to standard error, and sleeps.
 */
public final class Breathing {
  private Breathing() {}

  private static long fillAndSum() {
    List<long[]> blocks = new ArrayList<>();
    for (int i = 0; i < 100_000; i++) {
      long[] block = new long[125];
      block[i % block.length] += i;
      blocks.add(block);
    }
    System.gc();
    long sum = 0;
    for (long[] block : blocks) {
      for (long value : block) {
        sum += value;
      }
    }
    return sum;
  }

  public static void main(String[] arguments) throws InterruptedException {
    for (int breath = 0; breath < 2; breath++) {
      System.out.println(fillAndSum());
      System.gc();
      Thread.sleep(200); // memory is given back by another thread
    }
    if (arguments.length > 0) {
      System.err.println(ProcessHandle.current().pid());
      Thread.sleep(Long.MAX_VALUE);
    }
  }
}
