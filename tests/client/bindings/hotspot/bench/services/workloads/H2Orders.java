import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.random.RandomGenerator;

/** A table of orders in H2's memory. A request rewrites an order and reads its customer's. */
final class H2Orders implements Client {
  private static final String URL = "jdbc:h2:mem:shop";
  private static final int ORDERS = 30_000;
  private static final int ITEMS_PER_ORDER = 40;
  private static final int ORDERS_PER_CUSTOMER = 8;

  private final PreparedStatement update;
  private final PreparedStatement history;

  private H2Orders() throws SQLException {
    Connection connection = DriverManager.getConnection(URL);
    update = connection.prepareStatement("update orders set items = ? where id = ?");
    history = connection.prepareStatement("select items from orders where customer = ?");
  }

  @Override
  public void request(RandomGenerator random) throws SQLException {
    int order = random.nextInt(ORDERS);
    update.setObject(1, someItems(random));
    update.setInt(2, order);
    update.executeUpdate();

    int items = 0;
    history.setInt(1, customerOf(order));
    try (ResultSet orders = history.executeQuery()) {
      while (orders.next()) items += orders.getObject(1, String[].class).length;
    }
    if (items != ORDERS_PER_CUSTOMER * ITEMS_PER_ORDER) {
      throw new IllegalStateException("customer " + customerOf(order) + " has lost an item");
    }
  }

  private static int customerOf(int order) {
    return order / ORDERS_PER_CUSTOMER;
  }

  private static String[] someItems(RandomGenerator random) {
    String[] items = new String[ITEMS_PER_ORDER];
    Arrays.setAll(items, unused -> "sku-" + random.nextInt(1 << 30));
    return items;
  }

  public static void main(String[] args) throws SQLException {
    try (Connection connection = DriverManager.getConnection(URL)) {
      connection
          .createStatement()
          .execute(
              "create table orders(id int primary key, customer int, items varchar array);"
                  + " create index on orders(customer)");
      PreparedStatement insert = connection.prepareStatement("insert into orders values(?, ?, ?)");
      RandomGenerator random = new SplittableRandom(0);
      for (int order = 0; order < ORDERS; order++) {
        insert.setInt(1, order);
        insert.setInt(2, customerOf(order));
        insert.setObject(3, someItems(random));
        insert.executeUpdate();
      }
      OpenLoop.serve(H2Orders::new);
    }
  }
}
