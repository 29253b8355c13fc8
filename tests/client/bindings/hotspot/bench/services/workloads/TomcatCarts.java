import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.io.InputStream;
import java.math.BigDecimal;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.random.RandomGenerator;
import org.apache.catalina.Context;
import org.apache.catalina.LifecycleException;
import org.apache.catalina.Manager;
import org.apache.catalina.startup.Tomcat;

/** A shopping cart in each of Tomcat's sessions. A request swaps an item and renders the cart. */
final class TomcatCarts {
  private static final String HOST = "127.0.0.1";
  private static final int SESSIONS = 24_000;
  private static final int ITEMS_PER_CART = 24;
  private static final int PRODUCTS = 1 << 30;
  /** Makes a page of about 20 KB. */
  private static final String DESCRIPTION = "All that a buyer wants to know of this. ".repeat(20);

  private TomcatCarts() {}

  private record Item(String title, BigDecimal price) {
    String row(String sku) {
      String cost = price.toPlainString();
      return "<tr id=" + sku + "><td>" + title + "<td>" + DESCRIPTION + "<td>" + cost + "\n";
    }
  }

  private static final class Cart {
    private final Map<String, Item> items = new LinkedHashMap<>();

    synchronized void add(int product) {
      Item item = new Item("Product number " + product, BigDecimal.valueOf(product % 10_000, 2));
      items.put("sku-" + product, item);
      if (items.size() > ITEMS_PER_CART) items.remove(items.keySet().iterator().next());
    }

    synchronized String render() {
      StringBuilder page = new StringBuilder("<table>\n");
      items.forEach((sku, item) -> page.append(item.row(sku)));
      return page.append("</table>\n").toString();
    }
  }

  private static final class CartServlet extends HttpServlet {
    private static final long serialVersionUID = 1;

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response)
        throws IOException {
      Cart cart = (Cart) request.getSession(false).getAttribute("cart");
      cart.add(Integer.parseInt(request.getParameter("add")));
      byte[] page = cart.render().getBytes(StandardCharsets.UTF_8);
      response.setContentType("text/html;charset=UTF-8");
      response.setContentLength(page.length);
      response.getOutputStream().write(page);
    }
  }

  private static void visit(int port, RandomGenerator random) throws IOException {
    int product = random.nextInt(PRODUCTS);
    URI uri = URI.create("http://" + HOST + ":" + port + "/cart?add=" + product);
    HttpURLConnection connection = (HttpURLConnection) uri.toURL().openConnection(Proxy.NO_PROXY);
    connection.setRequestProperty("Cookie", "JSESSIONID=" + sessionId(random.nextInt(SESSIONS)));
    try (InputStream page = connection.getInputStream()) {
      String text = new String(page.readAllBytes(), StandardCharsets.UTF_8);
      if (text.lastIndexOf("sku-" + product) < 0) {
        throw new IllegalStateException("the cart lacks product " + product);
      }
    }
  }

  private static String sessionId(int session) {
    return "SESSION" + session;
  }

  public static void main(String[] args) throws LifecycleException {
    Tomcat tomcat = new Tomcat();
    tomcat.setBaseDir(System.getProperty("java.io.tmpdir"));
    tomcat.setPort(0);
    tomcat.getConnector().setProperty("address", HOST);
    tomcat.getConnector().setProperty("maxKeepAliveRequests", "-1");
    Context context = tomcat.addContext("", null);
    Tomcat.addServlet(context, "cart", new CartServlet()).addMapping("/cart");
    tomcat.start();

    Manager sessions = context.getManager();
    RandomGenerator products = new SplittableRandom(0);
    for (int session = 0; session < SESSIONS; session++) {
      Cart cart = new Cart();
      for (int item = 0; item < ITEMS_PER_CART; item++) cart.add(products.nextInt(PRODUCTS));
      sessions.createSession(sessionId(session)).getSession().setAttribute("cart", cart);
    }
    int port = tomcat.getConnector().getLocalPort();
    OpenLoop.serve(() -> random -> visit(port, random));
  }
}
