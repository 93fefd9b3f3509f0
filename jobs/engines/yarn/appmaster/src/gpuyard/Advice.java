package gpuyard;

import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What the portal, which sees the whole cluster, makes of our wait. advice.py explains it. */
final class Advice {
  static final Advice NONE = new Advice("");

  final boolean firstInLine;
  final List<String> avoid = new ArrayList<>();

  Advice(String json) {
    firstInLine = Pattern.compile("\"first_in_line\"\\s*:\\s*true").matcher(json).find();
    Matcher list = Pattern.compile("\"avoid\"\\s*:\\s*\\[([^\\]]*)").matcher(json);
    Matcher host = Pattern.compile("\"([^\"]+)\"").matcher(list.find() ? list.group(1) : "");
    while (host.find()) {
      avoid.add(host.group(1));
    }
  }

  Json toJson() {
    return new Json().put("first_in_line", firstInLine).put("avoid", avoid);
  }
}
