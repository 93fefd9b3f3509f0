package gpuyard;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.security.MessageDigest;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Answers runners, one line each way for each connection. Nothing blocks, so a client that
 * stalls holds up nobody.
 *
 * <pre>
 * request: SECRET CONTAINER ready|failed ADDRESS
 * reply:   wait | go ADDRESS... | stop GRACE_SECONDS | denied
 * </pre>
 */
final class RunnerServer {
  static final String DENIED = "denied";

  private static final Pattern REQUEST = Pattern.compile("(\\S+) (\\S+) (ready|failed) (\\S+)");
  private static final int MAX_LINE_BYTES = 4096;
  private static final int MAX_CONNECTIONS = 512;
  private static final double CONNECTION_SECONDS = 10;

  private static final class Connection {
    final SocketChannel channel;
    final double deadline = Clock.now() + CONNECTION_SECONDS;
    final ByteBuffer request = ByteBuffer.allocate(MAX_LINE_BYTES);
    ByteBuffer reply;

    Connection(SocketChannel channel) {
      this.channel = channel;
    }
  }

  private final Selector selector = Selector.open();
  private final ServerSocketChannel listener = ServerSocketChannel.open();
  private final Set<Connection> oldestFirst = new LinkedHashSet<>();
  private final byte[] secret;

  RunnerServer(String host, byte[] secret) throws IOException {
    this.secret = new String(secret, UTF_8).trim().getBytes(UTF_8);
    listener.bind(new InetSocketAddress(host, 0), MAX_CONNECTIONS);
    listener.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
  }

  int port() {
    return listener.socket().getLocalPort();
  }

  void serve(Attempt attempt) throws IOException {
    while (true) {
      selector.select(1000);
      for (SelectionKey key : selector.selectedKeys()) {
        if (key.channel() == listener) {
          accept();
        } else {
          exchange(key, attempt);
        }
      }
      selector.selectedKeys().clear();
      dropStale();
    }
  }

  private void accept() {
    try {
      SocketChannel channel = listener.accept();
      if (channel != null) {
        Connection connection = new Connection(channel);
        oldestFirst.add(connection);
        channel.configureBlocking(false).register(selector, SelectionKey.OP_READ, connection);
      }
    } catch (IOException error) {
      System.err.println("Could not accept a connection: " + error);
    }
  }

  private void exchange(SelectionKey key, Attempt attempt) throws IOException {
    Connection connection = (Connection) key.attachment();
    boolean done;
    try {
      if (connection.reply == null) {
        String line = readLine(connection);
        if (line == null) {
          return;
        }
        connection.reply = UTF_8.encode(answer(line, attempt) + "\n");
        key.interestOps(SelectionKey.OP_WRITE);
      }
      connection.channel.write(connection.reply);
      done = !connection.reply.hasRemaining();
    } catch (IOException clientGone) {
      done = true;
    }
    if (done) {
      oldestFirst.remove(connection);
      connection.channel.close();
    }
  }

  /** Null while more may come. A line that is cut short or too long reads as empty. */
  private static String readLine(Connection connection) throws IOException {
    ByteBuffer request = connection.request;
    boolean ended = connection.channel.read(request) < 0;
    String text = new String(request.array(), 0, request.position(), UTF_8);
    if (text.contains("\n")) {
      return text.substring(0, text.indexOf('\n'));
    }
    return ended || !request.hasRemaining() ? "" : null;
  }

  private String answer(String line, Attempt attempt) {
    Matcher request = REQUEST.matcher(line);
    if (!request.matches() || !MessageDigest.isEqual(secret, request.group(1).getBytes(UTF_8))) {
      return DENIED;
    }
    return attempt.report(request.group(2), request.group(3).equals("failed"), request.group(4));
  }

  private void dropStale() throws IOException {
    for (Iterator<Connection> connections = oldestFirst.iterator(); connections.hasNext(); ) {
      Connection oldest = connections.next();
      if (oldestFirst.size() <= MAX_CONNECTIONS && Clock.now() < oldest.deadline) {
        return;
      }
      connections.remove();
      oldest.channel.close();
    }
  }
}
