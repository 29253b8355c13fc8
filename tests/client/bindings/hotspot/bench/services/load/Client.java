import java.util.random.RandomGenerator;

/** One user of a service, on a thread of its own. */
interface Client {
  /** Makes one request, and throws if the answer is wrong. */
  void request(RandomGenerator random) throws Exception;
}
