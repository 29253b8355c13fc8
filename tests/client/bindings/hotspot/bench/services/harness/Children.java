import java.io.Closeable;
import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;

/** Starts the harness's processes, and leaves none behind. */
final class Children {
  private Children() {}

  static Process start(List<String> command, Path log) throws IOException {
    List<String> tied = List.of("setpriv", "--pdeathsig", "KILL");
    return new ProcessBuilder(Stream.concat(tied.stream(), command.stream()).toList())
        .redirectErrorStream(true)
        .redirectOutput(log.toFile())
        .start();
  }

  static boolean succeeds(String... command) throws IOException, InterruptedException {
    ProcessBuilder quiet = new ProcessBuilder(command).redirectErrorStream(true);
    return quiet.redirectOutput(Redirect.DISCARD).start().waitFor() == 0;
  }

  static void kill(ProcessHandle root) {
    root.children().toList().forEach(Children::kill);
    root.destroyForcibly();
    root.onExit().join();
  }

  /** Runs `cleanUp` when the harness exits, by Ctrl-C too, once its processes are gone. */
  static void afterTheLast(Closeable cleanUp) {
    Runnable hook =
        () -> {
          ProcessHandle.current().children().toList().forEach(Children::kill);
          try {
            cleanUp.close();
          } catch (IOException error) {
            System.err.println("services: cannot clean up: " + error);
          }
        };
    Runtime.getRuntime().addShutdownHook(new Thread(hook));
  }
}
