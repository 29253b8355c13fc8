import java.nio.file.Path;

/** Where things are. services.sh starts the harness in the project's root. */
final class Project {
  static final Path SOURCES = Path.of("tests/client/bindings/hotspot/bench/services");
  static final Path CLASSES = Path.of("build/java/services");
  static final String CLI = "build/bin/gcoffload";
  static final String DAEMON = "build/bin/gcoffloadd";

  private Project() {}
}
