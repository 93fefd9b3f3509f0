package gpuyard;

import java.math.BigDecimal;
import java.util.List;
import java.util.StringJoiner;

/** A JSON object under construction. Hadoop's own JSON library differs between releases. */
final class Json {
  private final StringJoiner fields = new StringJoiner(", ", "{", "}");

  Json put(String key, Object value) {
    fields.add(render(key) + ": " + render(value));
    return this;
  }

  @Override
  public String toString() {
    return fields.toString();
  }

  private static String render(Object value) {
    if (value instanceof String) {
      return quote((String) value);
    }
    if (value instanceof Double) {
      return BigDecimal.valueOf((Double) value).toPlainString();
    }
    if (value instanceof List) {
      StringJoiner items = new StringJoiner(",\n", "[", "]");
      ((List<?>) value).forEach(item -> items.add(render(item)));
      return items.toString();
    }
    return String.valueOf(value);
  }

  private static String quote(String text) {
    StringBuilder quoted = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      if (c < ' ' || c > '~' || c == '"' || c == '\\') {
        quoted.append(String.format("\\u%04x", (int) c));
      } else {
        quoted.append(c);
      }
    }
    return quoted.append('"').toString();
  }
}
