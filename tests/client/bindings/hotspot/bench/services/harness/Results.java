import com.google.gson.Gson;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A folder of runs that can be compared: SERVICE/CONFIGURATION/NUMBER holds each one's files. */
record Results(Path folder) {
  /** What all of the runs share. */
  record Setting(Host host, Method method) {}

  /** What a service's runs share. */
  record Size(int heapMib, int rate) {}

  record Entry(Path folder, Result result) {
    Latencies latencies() throws IOException {
      return Latencies.read(folder.resolve(Run.WINDOW + ".latencies"));
    }
  }

  private static final Gson JSON = new Gson();
  private static final String RESULT = "result.json";

  /** Throws unless new runs can be compared with those that are there. */
  void prepare(Method method, List<Service> services) throws IOException {
    keepOrMatch(settingFile(), new Setting(Host.describe(method.java()), method));
    for (Service service : services) {
      keepOrMatch(sizeFile(service), new Size(service.heapMib(), method.rate(service)));
    }
  }

  Entry add(Run run, boolean ramp) throws IOException, InterruptedException {
    int number = of(run.service(), run.configuration()).size() + 1;
    Path files = Files.createDirectories(folderOf(run.service(), run.configuration(), number));
    Result result = run.measure(files, ramp);
    Files.writeString(files.resolve(RESULT), JSON.toJson(result));
    return new Entry(files, result);
  }

  List<Entry> of(Service service, Configuration configuration) throws IOException {
    List<Entry> entries = new ArrayList<>();
    while (true) {
      Path files = folderOf(service, configuration, entries.size() + 1);
      if (!Files.exists(files.resolve(RESULT))) return entries;
      entries.add(new Entry(files, read(files.resolve(RESULT), Result.class)));
    }
  }

  Setting setting() throws IOException {
    if (!Files.exists(settingFile())) throw new IOException("there are no runs in " + folder);
    return read(settingFile(), Setting.class);
  }

  Size size(Service service) throws IOException {
    return read(sizeFile(service), Size.class);
  }

  private Path settingFile() {
    return folder.resolve("setting.json");
  }

  private Path sizeFile(Service service) {
    return folder.resolve(service + "/size.json");
  }

  private Path folderOf(Service service, Configuration configuration, int number) {
    return folder.resolve(service + "/" + configuration + "/" + number);
  }

  private static <T> T read(Path file, Class<T> type) throws IOException {
    return JSON.fromJson(Files.readString(file), type);
  }

  private static void keepOrMatch(Path file, Record wanted) throws IOException {
    if (Files.exists(file) && !read(file, wanted.getClass()).equals(wanted)) {
      throw new IOException(
          """
          the runs in %s were taken with
            %s
          and these would be with
            %s
          Remove that folder, or name another with --results."""
              .formatted(file.getParent(), Files.readString(file), JSON.toJson(wanted)));
    }
    Files.createDirectories(file.getParent());
    Files.writeString(file, JSON.toJson(wanted));
  }
}
