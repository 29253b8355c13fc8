import java.lang.ref.WeakReference;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.locks.LockSupport;

/**
 * Usage: Moving CYCLES. Threads replace the values of old, densely packed cells, so that Shenandoah
 * evacuates the values and must update the cells, while they swap and copy references about. Every
 * value is checked at the end.
 */
public final class Moving {
  private static final int CELLS = 400_000;
  private static final int REPLACED = 20_000;
  private static volatile boolean stopping;

  private Moving() {}

  private record Value(int number) {}

  private static final class Cell {
    Value value;
  }

  private static final class Mutator extends Thread {
    final Cell[] cells = new Cell[CELLS];
    final Value[] copies = new Value[CELLS];
    final List<WeakReference<Value>> weak = new ArrayList<>();
    final SplittableRandom random = new SplittableRandom(1);
    Object garbage;

    Mutator() {
      Arrays.setAll(cells, i -> new Cell());
      for (int i = 0; i < CELLS; i++) {
        cells[i].value = new Value(i);
      }
    }

    /** Garbage between the new values makes their regions worth evacuating. */
    synchronized void replaceSome() {
      for (int i = 0; i < REPLACED; i++) {
        Cell cell = cells[random.nextInt(CELLS)];
        cell.value = new Value(cell.value.number);
        copies[cell.value.number] = cell.value;
        garbage = new byte[200];
      }
      weak.add(new WeakReference<>(cells[0].value));
    }

    synchronized void shuffle() {
      Cell one = cells[random.nextInt(CELLS)];
      Cell other = cells[random.nextInt(CELLS)];
      Value moved = one.value;
      one.value = other.value;
      other.value = moved;
      int from = random.nextInt(CELLS - 64);
      System.arraycopy(Arrays.copyOfRange(copies, from, from + 64), 0, copies, from, 64);
    }

    @Override
    public void run() {
      while (!stopping) {
        shuffle();
        if (random.nextInt(64) == 0) {
          LockSupport.parkNanos(1);
        }
      }
    }

    long sum() {
      for (Cell cell : cells) {
        Value copy = copies[cell.value.number];
        if (copy != null && copy != cell.value) {
          throw new AssertionError("two references to one value differ");
        }
      }
      return Arrays.stream(cells).mapToLong(cell -> cell.value.number).sum();
    }
  }

  public static void main(String[] arguments) throws InterruptedException {
    List<Mutator> mutators = List.of(new Mutator(), new Mutator());
    mutators.forEach(Thread::start);
    for (int cycle = 0; cycle < Integer.parseInt(arguments[0]); cycle++) {
      mutators.forEach(Mutator::replaceSome);
      System.gc();
    }
    stopping = true;
    for (Mutator mutator : mutators) {
      mutator.join();
    }
    System.out.println(mutators.stream().mapToLong(Mutator::sum).sum());
  }
}
