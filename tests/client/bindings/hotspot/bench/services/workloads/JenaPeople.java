import java.util.SplittableRandom;
import java.util.random.RandomGenerator;
import org.apache.jena.query.QueryExecution;
import org.apache.jena.query.QueryExecutionFactory;
import org.apache.jena.query.ResultSetFormatter;
import org.apache.jena.rdf.model.Model;
import org.apache.jena.rdf.model.ModelFactory;
import org.apache.jena.rdf.model.Property;
import org.apache.jena.rdf.model.Resource;
import org.apache.jena.shared.Lock;

/** A social graph in Jena's memory. A request renames a person and queries their friends. */
final class JenaPeople {
  private static final String BASE = "urn:people:";
  private static final int PEOPLE = 48_000;
  private static final int FRIENDS = 4;

  private final Model model = ModelFactory.createDefaultModel();
  private final Property name = model.createProperty(BASE, "name");
  private final Property knows = model.createProperty(BASE, "knows");
  private final Property biography = model.createProperty(BASE, "biography");

  private JenaPeople() {
    RandomGenerator random = new SplittableRandom(0);
    for (int id = 0; id < PEOPLE; id++) {
      Resource person = person(id).addProperty(name, someName(random));
      person.addProperty(biography, ("A line in the life of person " + id + ". ").repeat(56));
      for (int i = 0, friend = id; i < FRIENDS; i++) {
        friend += random.nextInt(1, PEOPLE / FRIENDS); // so that no two are the same
        person.addProperty(knows, person(friend % PEOPLE));
      }
    }
  }

  private Resource person(int id) {
    return model.createResource(BASE + id);
  }

  private static String someName(RandomGenerator random) {
    return "Person " + random.nextInt(1 << 30);
  }

  private void request(RandomGenerator random) {
    Resource person = person(random.nextInt(PEOPLE));
    locked(Lock.WRITE, () -> person.getProperty(name).changeObject(someName(random)));
    locked(Lock.READ, () -> listFriends(person));
  }

  private void listFriends(Resource person) {
    String query =
        "SELECT ?name { <%s> <%s> ?friend . ?friend <%s> ?name } ORDER BY ?name"
            .formatted(person, knows, name);
    try (QueryExecution execution = QueryExecutionFactory.create(query, model)) {
      if (ResultSetFormatter.consume(execution.execSelect()) != FRIENDS) {
        throw new IllegalStateException(person + " has lost a friend");
      }
    }
  }

  private void locked(boolean lock, Runnable action) {
    model.enterCriticalSection(lock);
    try {
      action.run();
    } finally {
      model.leaveCriticalSection();
    }
  }

  public static void main(String[] args) {
    JenaPeople people = new JenaPeople();
    OpenLoop.serve(() -> people::request);
  }
}
