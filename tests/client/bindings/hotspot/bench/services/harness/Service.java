import java.io.IOException;
import java.nio.file.FileSystem;
import java.nio.file.FileSystems;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.tools.ToolProvider;

/** The programs that are measured. `least-heap` checks their heaps. */
enum Service {
  H2("H2", "H2Orders", 160, 1300, 1),
  TOMCAT("Tomcat", "TomcatCarts", 160, 300, 1),
  JENA("Jena", "JenaPeople", 160, 350, 1),
  FOUR_H2("Four H2s", "H2Orders", 160, 1300, 4),
  SPARK("Spark", "SparkClusters", 192, 0, 1);

  final String title;
  final String mainClass;
  final int leastHeapMib;
  /** Requests a second: what native Shenandoah sustains on one slow core, with some to spare. */
  final int rate;
  /** JVMs, which share that rate. */
  final int replicas;

  Service(String title, String mainClass, int leastHeapMib, int rate, int replicas) {
    this.title = title;
    this.mainClass = mainClass;
    this.leastHeapMib = leastHeapMib;
    this.rate = rate;
    this.replicas = replicas;
  }

  boolean isBatchJob() {
    return rate == 0;
  }

  int heapMib() {
    return 2 * leastHeapMib;
  }

  List<String> javaOptions() {
    if (this != SPARK) return List.of();
    // Spark's launcher opens these.
    return List.of(
        "--add-opens=java.base/java.lang.invoke=ALL-UNNAMED",
        "--add-opens=java.base/java.nio=ALL-UNNAMED",
        "--add-opens=java.base/java.util=ALL-UNNAMED",
        "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED");
  }

  String classPath() throws IOException {
    Stream<Path> jars =
        switch (this) {
          case H2, FOUR_H2 -> fromDebian("h2");
          case TOMCAT -> fromDebian("tomcat10-embed-core jakarta-annotation-api");
          case JENA -> fromDebian(
              "jena-arq jena-base jena-core jena-iri commons-codec commons-compress commons-csv"
                  + " commons-io commons-lang3 dexx.collection gson guava httpclient httpcore"
                  + " jackson-core jsonld-java protobuf slf4j-api slf4j-nop thrift"
                  + " titanium-json-ld");
          case SPARK -> jarsIn(Path.of("build/spark/pyspark/jars"));
        };
    return Stream.concat(Stream.of(Project.CLASSES), jars)
        .map(Path::toString)
        .collect(Collectors.joining(":"));
  }

  /** Not part of the build, as only this benchmark installs the libraries. */
  void compile() throws IOException {
    String source = Project.SOURCES.resolve("workloads/" + mainClass + ".java").toString();
    // Without `path`: the libraries' manifests name optional jars.
    String[] arguments = {
      "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", classPath(),
      "-d", Project.CLASSES.toString(), source
    };
    if (ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments) != 0) {
      throw new IOException("cannot compile " + source);
    }
    if (this == JENA) supplyJenasMessages();
  }

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT).replace('_', '-');
  }

  /** Debian's jar has this file in another package than its code looks in, so Jena cannot start. */
  private static void supplyJenasMessages() throws IOException {
    String name = "xerces/impl/xpath/regex/message.properties";
    Path copy = Project.CLASSES.resolve(name);
    Files.createDirectories(copy.getParent());
    try (FileSystem jar = FileSystems.newFileSystem(Path.of("/usr/share/java/jena-core.jar"))) {
      Files.write(copy, Files.readAllBytes(jar.getPath("org/apache/jena/ext", name)));
    }
  }

  private static Stream<Path> fromDebian(String names) {
    return Stream.of(names.split(" ")).map(name -> Path.of("/usr/share/java", name + ".jar"));
  }

  private static Stream<Path> jarsIn(Path folder) throws IOException {
    try (Stream<Path> files = Files.list(folder)) {
      return files.sorted().toList().stream();
    }
  }
}
