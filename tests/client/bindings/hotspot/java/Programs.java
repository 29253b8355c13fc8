import com.sun.source.util.JavacTask;
import com.sun.source.util.TaskEvent;
import com.sun.source.util.TaskListener;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.Stream;
import javax.tools.JavaCompiler;
import javax.tools.StandardJavaFileManager;
import javax.tools.ToolProvider;
import org.apache.lucene.analysis.standard.StandardAnalyzer;
import org.apache.lucene.document.Document;
import org.apache.lucene.document.Field;
import org.apache.lucene.document.TextField;
import org.apache.lucene.index.DirectoryReader;
import org.apache.lucene.index.IndexWriter;
import org.apache.lucene.index.IndexWriterConfig;
import org.apache.lucene.index.Term;
import org.apache.lucene.search.IndexSearcher;
import org.apache.lucene.search.TermQuery;
import org.apache.lucene.store.ByteBuffersDirectory;
import org.apache.lucene.store.Directory;

/**
 * Runs javac, H2 and Lucene, and prints what they produce. Usage: Programs SOURCE_FOLDER [collect].
 * With `collect`, a collection starts in the middle of each, on another thread. HotSpot
 * drops such a request while a class is being inflated, so one more comes at the end.
 */
public final class Programs {
  private static boolean collects;
  private static Thread collector = new Thread();

  private Programs() {}

  private static void startCollection() {
    try {
      collector.join();
    } catch (InterruptedException unexpected) {
      throw new AssertionError(unexpected);
    }
    if (collects) {
      collector = new Thread(System::gc);
      collector.start();
    }
  }

  private static void javac(Path sources) throws Exception {
    Path classes = Files.createTempDirectory("classes");
    JavaCompiler compiler = ToolProvider.getSystemJavaCompiler();
    try (StandardJavaFileManager manager = compiler.getStandardFileManager(null, null, null);
        Stream<Path> files = Files.list(sources)) {
      List<String> options = List.of("-proc:none", "-d", classes.toString());
      var units = manager.getJavaFileObjectsFromPaths(files.sorted().toList());
      JavacTask task = (JavacTask) compiler.getTask(null, manager, null, options, null, units);
      task.addTaskListener(
          new TaskListener() {
            @Override
            public void finished(TaskEvent event) {
              if (event.getKind() == TaskEvent.Kind.ANALYZE
                  && event.getTypeElement().getSimpleName().contentEquals("Heaps")) {
                startCollection();
              }
            }
          });
      System.out.println("javac: compiled " + task.call());
    }
    try (Stream<Path> files = Files.list(classes)) {
      for (Path file : files.sorted().toList()) {
        System.out.println(file.getFileName() + " " + Arrays.hashCode(Files.readAllBytes(file)));
        Files.delete(file);
      }
    }
    Files.delete(classes);
  }

  private static void h2() throws Exception {
    try (Connection database = DriverManager.getConnection("jdbc:h2:mem:");
        Statement sql = database.createStatement()) {
      sql.execute(
          "create table t(id int primary key, kind int, name varchar) as"
              + " select x, mod(x * 7919, 13), 'name ' || x from system_range(1, 15000)");
      startCollection();
      sql.execute("update t set name = upper(name) where mod(id, 9) = 0");
      try (ResultSet rows =
          sql.executeQuery("select kind, sum(id), min(name) from t group by kind order by 1")) {
        while (rows.next()) {
          System.out.println("h2: " + rows.getInt(1) + " " + rows.getLong(2) + rows.getString(3));
        }
      }
    }
  }

  private static void lucene() throws Exception {
    SplittableRandom random = new SplittableRandom(1);
    try (Directory index = new ByteBuffersDirectory();
        IndexWriter writer =
            new IndexWriter(index, new IndexWriterConfig(new StandardAnalyzer()))) {
      for (int i = 0; i < 4000; i++) {
        StringBuilder text = new StringBuilder();
        random.ints(30, 0, 5000).forEach(word -> text.append(" w").append(word));
        Document document = new Document();
        document.add(new TextField("text", text.toString(), Field.Store.YES));
        writer.addDocument(document);
        if (i == 2000) {
          startCollection();
        }
      }
      try (DirectoryReader reader = DirectoryReader.open(writer)) {
        IndexSearcher searcher = new IndexSearcher(reader);
        for (int word = 0; word < 5000; word += 500) {
          TermQuery query = new TermQuery(new Term("text", "w" + word));
          System.out.println("lucene: " + Arrays.toString(searcher.search(query, 3).scoreDocs));
        }
      }
    }
  }

  public static void main(String[] arguments) throws Exception {
    collects = arguments.length > 1;
    javac(Path.of(arguments[0]));
    h2();
    lucene();
    collector.join();
    if (collects) {
      System.gc();
    }
  }
}
